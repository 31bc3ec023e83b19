"""People and answers go, and what teaches stays. The people are generated."""

import ast
import json

import pytest
from faker import Faker
from hypothesis import given
from hypothesis import strategies as st

from artifacts_server.server.features.examples import value_shapes
from artifacts_server.server.features.examples.hiding.hiding import Hiding, Program

QUESTIONS = {
    "en_US": "What is the balance of {}?",
    "en_IN": "{} asked for a refund. How much?",
    "de_DE": "Wie hoch ist der Kontostand von {} im Lager?",
    "fr_FR": "Quel est le solde de {} ?",
    "es_ES": "¿Cuál es el saldo de {}?",
    "pt_BR": "Qual é o saldo de {}?",
    "pl_PL": "Jakie saldo ma {}?",
    "tr_TR": "{} adlı müşterinin bakiyesi nedir?",
    "vi_VN": "Số dư của {} là bao nhiêu?",
    "ru_RU": "Какой баланс у клиента {}?",
    "el_GR": "Ποιο είναι το υπόλοιπο για {};",
    "zh_CN": "请问{}的余额是多少？",
    "ja_JP": "{}の残高はいくらですか？",
    "ko_KR": "{}의 잔액은 얼마입니까?",
    "ar_SA": "ما هو رصيد {}؟",
    "he_IL": "מה היתרה של {}?",
    "hi_IN": "{} का बैलेंस क्या है?",
    "th_TH": "ยอดเงินของ{} คือเท่าไร",
}


def hidden(question, code, language="python", **more):
    hiding = Hiding([question], [program := Program(code, language, **more)])
    return hiding.text(question), hiding.code(program)


def people(locale, count=25):
    fake = Faker(locale)
    fake.seed_instance(0)
    for _ in range(count):
        parts = fake.first_name(), fake.last_name()
        if locale in ("zh_CN", "ko_KR", "ja_JP"):
            yield fake, (" " if locale == "ja_JP" else "").join(parts[::-1])
        else:
            yield fake, " ".join(parts)


@pytest.mark.parametrize("locale", QUESTIONS)
def test_a_name_that_the_code_uses_has_one_placeholder(locale):
    for _, name in people(locale):
        for code in (
            f"crm.find(name={name!r})",
            f"find_customer({json.dumps(name)})",
            f"db.query(\"SELECT 1 WHERE customer = '{name}'\")",
        ):
            if "'" not in name:
                question, shown = hidden(QUESTIONS[locale].format(name), code)
                assert "<person_1>" in question and "<person_1>" in shown, (name, question, shown)
                assert not any(part in question + shown for part in name.split() if len(part) > 2)
                ast.parse(shown)


@pytest.mark.parametrize("locale", QUESTIONS)
def test_a_name_that_only_the_question_has_goes(locale):
    left = [
        name for _, name in people(locale) if name in hidden(QUESTIONS[locale].format(name), "balance(7)")[0]
    ]
    assert left == []


@pytest.mark.parametrize(
    "locale", ["en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "it_IT", "pt_BR", "ru_RU", "zh_CN", "ko_KR"]
)
def test_numbers_and_addresses_go(locale):
    for fake, _ in people(locale):
        for value in (fake.email(), fake.phone_number(), fake.credit_card_number(), fake.ssn(), fake.iban()):
            question, code = hidden(f"Look up {value} please", f"look_up({value!r})")
            assert value not in question + code and ast.parse(code), (value, question)
        street = fake.street_address()
        assert street not in "".join(hidden(f"Ship it to {street}", f"ship(address={street!r})"))


@pytest.mark.parametrize(
    ("question", "code", "private"),
    [
        (
            "Is anybody at 221B Baker Street, or at Hauptstraße 5, or 12 rue de la Paix?",
            "x()",
            ["Baker", "Haupt", "Paix"],
        ),
        ("My password is hunter2zebra and my PIN 4711", "log_in(7, pin=4711)", ["hunter2", "4711"]),
        ("Delete my last email from yuki", "email.search_emails(query='yuki')", ["yuki"]),
        (
            "what does maria gonzalez owe?",
            "# maria first\nmaria_balance = f(1)\nprint(f'{maria_balance}')",
            ["maria", "gonz"],
        ),
        (
            "Ask Dr. Oyelaran, born on 3 May 1984, about Zxbq Adewunmi",
            "x()",
            ["Oyelaran", "1984", "Adewunmi"],
        ),
        (
            "Who is it?",
            "mail(to='Zxbq', body='Dear Maria Gonzalez, call +49 30 901820')",
            ["Maria", "Gonz", "901820"],
        ),
        (
            "Balance of José García?",
            r"find('Jos\u00e9 Garc\u00eda'); find('JOSE GARCIA')",
            ["Jos", "Garc", "GARCIA"],
        ),
        ("Find Gonzalez, Maria at 221b baker street, SW1A 2AA", "x()", ["Gonz", "baker", "2AA"]),
        ("Mail o'brien@example.com or иван@почта.рф from 81.2.69.160", "x()", ["o'", "почта", "81.2"]),
        ("Saldo von Oluwaseun Adeyemi bitte anzeigen und die Rechnung senden", "x()", ["Oluwa", "Adeyemi"]),
        ("Who is it?", r"find('Maria Gonzalez').replace('[\ud800-\udfff]', '')", ["Maria"]),
        ("My name is Xolani. Book my wife Oluwafunmilayo.\n\nRegards,\nNkechi", "x()", ["Xol", "Olu", "Nke"]),
        ("Assign the task to Fatoumata", "update(3, 'assigned_to', 'Fatoumata')", ["Fatou"]),
        ("Did Tamsin pay her invoice? Ping @dkowalczyk", "dm('@dkowalczyk')", ["Tamsin", "dkow"]),
        ("Who is it?", "find(first='Saoirse', family='Keohane', lname='okoro')", ["Saoi", "Keo", "okoro"]),
        (
            "Read /home/tvanderberg/notes.txt",
            r"cat('/Users/jsmith/a.py', r'C:\Users\tkowal\a.py', 'D:\\Users\\pzhou\\a.py')",
            ["tvander", "jsmith", "kowal", "pzhou"],
        ),
        ("Cancel ZFA04Y for AB12 CDE", "cancel(reservation_id='ZFA04Y', plate='AB12 CDE')", ["ZFA", "AB12"]),
        ("The card ends in 4242, and the MRN is 483920", "x()", ["4242", "483920"]),
        ("I am at 51.50735, -0.12776", "cab(lat=51.50735, lon=-0.12776)", ["507", "127"]),
        ("Block 2001:db8:85a3::8a2e:370:7334 and 3C:22:FB:1A:9E:07", "x()", ["8a2e", "FB"]),
        ("zxbq dot qwv at example dot com, or qwv [at] example.com", "x()", ["zxbq", "qwv"]),
        ("Who is https://www.linkedin.com/in/zxbq-qwv?", "x()", ["zxbq"]),
        ("Ship it", "ship({'line1': 'Kestrel House'}, address_line_2='Ocean View')", ["Kestrel", "Ocean"]),
        ("What do customer 4711 and patient #83921 owe?", "balance(4711)", ["4711", "83921"]),
        ("Is https://github.com/zxbq also x.com/qwvv or t.me/kkjj?", "x()", ["zxbq", "qwvv", "kkjj"]),
        ("Log in with password zebrahorse, and set my password to Okapi!x", "x()", ["zebra", "Okapi"]),
        ("Who was born 3 May 1980?", "find('1980-05-03', '03/05/1980', date(1980, 5, 3))", ["1980", "3"]),
        ("Who is it?", "find(dob=datetime.date(1980, 5, 3))", ["1980", "3"]),
        ("Mail it", "get('https://crm.example/api?name=Maria+Gonzalez')", ["Maria", "Gonz"]),
        ("Connect", "bash('mysql -pSECRET; sshpass -p 1234 ssh db')", ["SECRET", "1234"]),
        ("Charge it", "charge(card=4111111111111111, customer_id='cus_9x')", ["4111", "cus_9x"]),
    ],
)
def test_what_is_private_goes(question, code, private):
    shown = hidden(question, code)
    assert [each for each in private if each in "".join(shown)] == [] and ast.parse(shown[1])


@pytest.mark.parametrize("password", ["zebrahorse", "Okapi!9x"])
@pytest.mark.parametrize(
    "code",
    [
        "smtp.login(sender, 'PW')",
        "requests.get(url, auth=(who, 'PW'))",
        "get(url, HTTPBasicAuth(who, 'PW'))",
        "page.fill('#password', 'PW')",
        "page.get_by_label('Password').fill('PW')",
        "os.environ['DB_PASS'] = 'PW'",
        "os.getenv('DB_PASSWORD', 'PW')",
        "connect(pw='PW')",
        "sign(private_key='PW')",
        "set_password(7, 'PW')",
        "run(['mysql', '--password', 'PW'])",
        "pyodbc.connect('Server=db;Pwd=PW;')",
        "psycopg.connect('host=db password=PW')",
        "get('https://db/rows?token=PW&page=2')",
        "db.query(\"CREATE USER reader IDENTIFIED BY 'PW'\")",
        "bash('mysqldump -h db -pPW shop')",
        "bash(\"mysql -p'PW' shop\")",
        "bash('sshpass -p PW ssh -p 2222 db')",
        "bash('docker login -u ci -p PW')",
        "bash('redis-cli -a PW ping')",
        "bash('deploy --db-password PW')",
        "bash('deploy --token=PW')",
        "bash('PGPASSWORD=PW psql')",
        r'tools.Write({"content": "ftp.login(who, \"PW\")\n"})',
    ],
)
def test_a_password_goes_wherever_it_is_passed(code, password):
    assert hidden("Log in", code.replace("PW", password))[1] == code.replace("PW", "<secret_1>")


def test_an_account_has_one_placeholder_however_it_is_spaced():
    shown = hidden("Pay DE89 3704 0044 0532 0130 00", "pay('DE89370400440532013000')")
    assert shown == ("Pay <account_1>", "pay('<account_1>')")


def test_what_was_copied_into_a_longer_string_goes():
    seen = [
        {"id": "A-7731", "subject": "your results came back positive", "limit": 1000, "state": "In Review"}
    ]
    code = "post('/mails/A-7731?limit=1000&state=In Review', 'Re: your results came back positive')"
    assert hidden("Reply to it", code, seen=seen)[1] == (
        "post('/mails/<value_1>?limit=1000&state=In Review', 'Re: <value_2>')"
    )


def test_a_figure_that_was_copied_with_separators_goes():
    assert (
        hidden("Why?", "say('$48,213.50 of 1,000')", seen=[48213.5, 1000])[1] == "say('$<value_1> of 1,000')"
    )


@pytest.mark.parametrize("opening", ["Update on", "With regard to", "Delete", "Create a copy of", "Select"])
def test_a_sentence_that_opens_like_a_query_is_none(opening):
    assert hidden("Why?", f"say('{opening} A-7731')", seen=[["A-7731"]])[1] == f"say('{opening} <value_1>')"


def test_a_table_that_a_result_listed_stays_in_a_query():
    code = "db.query('SELECT sales_2021_q1 FROM trips_2019_01')"
    assert hidden("How much?", code, seen=[["trips_2019_01", "sales_2021_q1"]])[1] == code


def test_the_answer_goes_whichever_tool_takes_it():
    code = "supervisor.complete(answer='Lisbon', status='done')"
    assert hidden("Where?", code, answers={"Lisbon"})[1] == code.replace("'Lisbon'", '"<answer>"')


def test_what_was_copied_from_a_result_goes():
    seen = [
        {"rows": [{"holder": "Zxbq Qwv", "id": "A-7731", "owed": 1204.5, "status": "In Review"}]},
        ["Order Date"],
    ]
    code = "pay('Zxbq Qwv', 'A-7731', 1204.5 * 100, status='In Review', sort='Order Date')"
    assert hidden("Pay the first", code, seen=seen)[1] == (
        "pay('<person_1>', '<value_1>', \"<value_2>\" * 100, status='In Review', sort='Order Date')"
    )


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("final_answer('Maria Gonzalez (SSN 078-05-1120) owes 120')", 'final_answer("<answer>")'),
        ("x = f(2)\nfinal_answer(answer=-2.5)", 'x = f(2)\nfinal_answer(answer="<answer>")'),
        ("total = 120\nfinal_answer(total)", 'total = "<answer>"\nfinal_answer(total)'),
        (
            "final_answer({'owed': 120, 'by': ['a']})",
            "final_answer({'owed': \"<answer>\", 'by': [\"<answer>\"]})",
        ),
        ("final_answer(f'{n:.2f} of 120')", "final_answer(f'{n:.2f} of <answer>')"),
        (
            "final_answer(json.dumps({'a': 'flu'}, indent=2))",
            "final_answer(json.dumps({'a': \"<answer>\"}, indent=2))",
        ),
        ("final_answer(', '.join(['a', 'b']))", 'final_answer(\', \'.join(["<answer>", "<answer>"]))'),
        ("final_answer('It is ' + 'flu')", 'final_answer("<answer>" + "<answer>")'),
        ("n = 12.5\nfinal_answer(f'Total: {n:.1f}')", "n = \"<answer>\"\nfinal_answer(f'Total: {n:.1f}')"),
        (
            "n: float = .5\nfinal_answer(answer=round(n, 2))",
            'n: float = "<answer>"\nfinal_answer(answer=round(n, 2))',
        ),
        ("# It is flu\nfinal_answer('flu')", '# It is <answer>\nfinal_answer("<answer>")'),
        (
            "async () => { const owed = 42; return { owed }; }",
            'async () => { const owed = "<answer>"; return { owed }; }',
        ),
        ("submit_answer('flu')\nf(1)", 'submit_answer("<answer>")\nf(1)'),
        ("f(1)\n'red'", 'f(1)\n"<answer>"'),
        ("f(1)\nprint(120)", 'f(1)\nprint("<answer>")'),
        ("async () => 10", 'async () => "<answer>"'),
        (
            "async () => { await f(1); return { owed: 120, rows }; }",
            'async () => { await f(1); return { owed: "<answer>", rows }; }',
        ),
    ],
)
def test_a_literal_answer_goes(code, shown):
    assert hidden("How much?", code, "js" if code.startswith("async") else "python")[1] == shown


@pytest.mark.parametrize(
    ("question", "code"),
    [
        ("How many red lamps are there?", "async () => (await lamps.list({ wax: 'red' })).length"),
        (
            "How many Green lamps were Shipped in March 2023?",
            "len(lamps.list(color='Green', status='Shipped', month='March'))",
        ),
        (
            "Which orders are In Progress in Lyon or New York?",
            "orders.list(state='In Progress', city=['Lyon', 'New York'])",
        ),
        ("What is the mean Unit Price by Customer Name?", "df.groupby('Customer Name')['Unit Price'].mean()"),
        (
            "Sum the price",
            "db.query(\"SELECT first_name, email, SUM(price) FROM customers WHERE status = 'ACTIVE'\")",
        ),
        (
            "Fees from 2023-01-01 to 31.12.2023, in EUR?",
            "fees(start='2023-01-01T00:00:00Z', fmt='%Y-%m-%d', to='EUR')",
        ),
        (
            "How long, in days?",
            "t = (a - 1700000000) / 86400 / 1000000 + 3.14159265 * 1048576 + 2147483647\nfinal_answer(t)",
        ),
        (
            "Can I export the Samsung Galaxy S24 to Google Sheets?",
            "google.sheets(max_tokens=4096, max_users=500)",
        ),
        (
            "Is Operating Systems given in Spring?",
            "client = 'stripe'\nstripe.list(ordered_by='created_at', user='current')",
        ),
        (
            "What is the tax?",
            "tax = 0.19\nfinal_answer(tasks(board='Front end') * tax)\ndef rate(x): return 0.19",
        ),
        (
            "Send it to Slack at 12:30:45",
            "slack.post(rows[2000::2], first='date', family='binomial')",
        ),
        ("Use @dataclass in @src/app.py, and look at example.com", "@dataclass\nclass Row: ..."),
        ("Give me the trains to Harrogate", "get('https://example.com/home/trains', to='Harrogate')"),
        ("Set the password to expire", "bash('mysql -p shop; mkdir -p out; login --password-stdin')"),
        ("Log in with password authentication", "bash('DB_PASSWORD=$SECRET run --max-token=$N')"),
        ("List the logins", "df.select('password', 'last_seen'); write('connect(password=password)')"),
        ("Sum for each customer 2023, by user 100", "get('https://github.com/psf/requests')"),
        ("Plot it", "plot(read('/home/user/trips.csv'), lat='pickup_lat', lon='longitude')"),
        ("Count by customer", "df.rename(columns={'name': 'customer_name'}).agg({'customer': 'count'})"),
        ("Wie viele Lampen sind im Lager?", "final_answer(round(lager.zaehle('Lampen')[0] / 2, 2))"),
        ("库存中有多少红色的灯？", "lamps.count(color='红色', unit='kg')"),
        (
            "Does Visa cost more, by ISO-8601 week?",
            "total = 0\nfor x in fees(scheme='Visa'):\n    total += x\nfinal_answer(total)",
        ),
        (
            "Rank them",
            "async () => "
            "{ const f = (x) => { if (x > 9) return 'high'; return 0; }; return rows.map(f).join(', '); }",
        ),
        (
            "Check the address",
            r"re.match(r'[\w.]+@[\w.]+', row['email']); get(user=user, fields=['name', 'phone'])",
        ),
    ],
)
def test_what_teaches_stays(question, code):
    assert hidden(question, code, "js" if code.startswith("async") else "python") == (question, code)


@given(st.text(), st.text("\"'`\\{}()[]$f#/*=:,.+-@ \n019aM") | st.text(), st.sampled_from(["js", "python"]))
def test_any_text_is_hidden_without_an_error(question, code, language):
    shown = hidden(f"{question} maria@example.com", f"{code}\nreturn {code} maria@example.com", language)
    assert "maria@example.com" not in "".join(shown)


def test_what_a_result_gave_and_the_answer_repeats_goes():
    seen = [{"state": "HIV positive", "car": "AB12CDE"}, "{'dob': '1985-03-14'}", "SELECT a, b FROM t"]
    code = "state = 'HIV positive'\nsave(state, 'AB12CDE', '1985-03-14', 'SELECT a, b FROM t')"
    assert hidden("Who?", code, seen=seen, answers={"She is HIV positive"})[1] == (
        "state = '<value_1>'\nsave(state, '<value_2>', '<birthday_1>', 'SELECT a, b FROM t')"
    )


@pytest.mark.parametrize("task", ["17", "3fa9c2d41b7e8890", "12345678-1234-4123-8456-123456789012", "q-0042"])
def test_a_task_keeps_its_name_but_not_a_persons_numbers(task):
    named = f"{task} for 078-05-1120"
    assert Hiding(["Why?"], [], named).text(named) == f"{task} for <number_1>"
    assert Hiding(["Why?"], [], task).text(task) == task


@pytest.mark.parametrize(
    ("returned", "keys"),
    [
        ([{"Maria Gonzalez": 1}, {"Maria Gonzalez": 3}], ["<key>"]),
        ({"mgonzalez": 1, "McDonald": 4, "DeShawn Jones": 1}, ["<key>"]),
        ({"john_smith": "a", "max_price": "b", "grace_period": "c"}, ["<key>", "max_price", "grace_period"]),
        ({"Unit Price": 1, "Timestamp": "x", "sku": "y"}, ["Unit Price", "Timestamp", "sku"]),
    ],
)
def test_a_shape_keeps_fields_and_no_names(returned, keys):
    shape = value_shapes.describe(returned, Hiding(["Why?"], []))
    assert [*(shape[0] if isinstance(shape, list) else shape)] == keys
