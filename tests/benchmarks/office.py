"""An invented office, whose tools have conventions that their signatures do not tell, and its past runs."""

from typing import NamedTuple

TOOLS = """\
billing.refund(order, amount)
billing.discount(customer, rate)
tickets.open(title, priority)
tickets.move(ticket, column)
calendar.book(room, day, minutes)
calendar.remind(text, hour)
mail.send(to, subject)
stock.reorder(item, quantity, warehouse)
shipping.dispatch(order, service)
staff.leave(name, days, kind)
reports.export(topic, period)
lights.dim(floor, level)"""

VALUES = {
    "n": range(11, 99),
    "small": range(2, 10),
    "tens": range(10, 91, 10),
    "name": "Maria Daniel Priya Thomas Sofia Ahmed Laura Kenji Olivia Marco".split(),
    "thing": "printer router scanner projector laptop monitor camera keyboard".split(),
    "topic": "sales refunds traffic hiring budget inventory".split(),
    "day": "Monday Tuesday Wednesday Thursday Friday".split(),
}


class Kind(NamedTuple):
    """Each program is a format of the question's values."""

    wordings: tuple[str, ...]
    right: str
    obvious: str
    """What an agent writes that does not know the convention."""
    mistaken: str


KINDS = [
    Kind(
        ("Refund {small} dollars on order {n}.", "Give {small} dollars back for order {n}."),
        'billing.refund(order="ORD-{n}", amount={small}00)',
        "billing.refund(order={n}, amount={small})",
        'billing.refund(order="ORD-{n}", amount={small})',
    ),
    Kind(
        ("Give customer {n} a discount of {tens} percent.", "Take {tens} percent off for customer {n}."),
        'billing.discount(customer="C{n}", rate="{tens}%")',
        "billing.discount(customer={n}, rate={tens})",
        'billing.discount(customer="C{n}", rate=0.{tens})',
    ),
    Kind(
        ("The {thing} is broken. Open an urgent ticket.", "Open an urgent ticket for the broken {thing}."),
        'tickets.open(title="broken: {thing}", priority="P1")',
        'tickets.open(title="The {thing} is broken", priority="urgent")',
        'tickets.open(title="{thing}", priority=1)',
    ),
    Kind(
        ("Ticket {n} is finished. Close it.", "Please close ticket {n}."),
        'tickets.move(ticket="T-{n}", column="shipped")',
        'tickets.move(ticket={n}, column="closed")',
        'tickets.move(ticket="T-{n}", column="done")',
    ),
    Kind(
        ("Book room {small} on {day} for an hour.", "I need room {small} for one hour on {day}."),
        'calendar.book(room="R{small}", day="{short_day}", minutes=55)',
        'calendar.book(room={small}, day="{day}", minutes=60)',
        'calendar.book(room="R{small}", day="{day}", minutes=1)',
    ),
    Kind(
        ("Remind me about {topic} at {small} in the morning.", "Set a reminder for {topic} at {small} am."),
        'calendar.remind(text="#{topic}", hour="0{small}h")',
        'calendar.remind(text="{topic}", hour={small})',
        'calendar.remind(text="#{topic}", hour="{small}:00")',
    ),
    Kind(
        ("Send {name} a mail about {topic}.", "Write to {name} about {topic}."),
        'mail.send(to="staff/{name}", subject="[office] {topic}")',
        'mail.send(to="{name}", subject="{topic}")',
        'mail.send(to="staff/{name}", subject="About {topic}")',
    ),
    Kind(
        ("Order {n} more of the {thing}.", "We are low on the {thing}. Reorder {n}."),
        'stock.reorder(item="sku-{thing}", quantity={n}, warehouse="north")',
        'stock.reorder(item="{thing}", quantity={n}, warehouse="main")',
        'stock.reorder(item="sku-{thing}", quantity={n}, warehouse="default")',
    ),
    Kind(
        ("Ship order {n} overnight.", "Order {n} has to arrive tomorrow. Send it out."),
        'shipping.dispatch(order="ORD-{n}", service="X24")',
        'shipping.dispatch(order={n}, service="overnight")',
        'shipping.dispatch(order="ORD-{n}", service="express")',
    ),
    Kind(
        ("{name} is ill for {small} days. Note that.", "Record {small} days of sick leave for {name}."),
        'staff.leave(name="{name}", days={small}, kind="MED")',
        'staff.leave(name="{name}", days={small}, kind="sick")',
        'staff.leave(name="{name}", days=1, kind="ill")',
    ),
    Kind(
        ("Export last month's {topic} report.", "I need the report on {topic} for last month."),
        'reports.export(topic="{topic}.csv", period="M-1")',
        'reports.export(topic="{topic}", period="last month")',
        'reports.export(topic="{topic}", period="month")',
    ),
    Kind(
        ("Turn off the lights on floor {small}.", "Floor {small} is empty. Switch its lights off."),
        'lights.dim(floor="F{small}", level="night")',
        "lights.dim(floor={small}, level=0)",
        'lights.dim(floor="F{small}", level="off")',
    ),
]

AGENTS = {"ada": 0.65, "bob": 0.4, "cy": 0.2, "di": 0.1}
"""How often each simulated agent was right. Of its wrong programs, three in five are the obvious one."""


class Task(NamedTuple):
    question: str
    kind: Kind
    """Its kind, with the values filled in."""


def task(kind, chance):
    values = {name: chance.choice(each) for name, each in VALUES.items()}
    values["short_day"] = values["day"][:3].upper()
    programs = (each.format(**values) for each in kind[1:])
    return Task(chance.choice(kind.wordings).format(**values), Kind(kind.wordings, *programs))


def tasks(chance, of_each_kind, besides=()):
    """Draws tasks that differ from each other, and from the questions in `besides`."""
    found = {}
    for number, kind in enumerate(KINDS, 1):
        while len(found) < number * of_each_kind:
            if (new := task(kind, chance)).question not in besides:
                found[new.question] = new
    return [*found.values()]


def past_runs(chance, asked, questions_of_each_kind=20):
    """Draws rows as `example_trust` takes them. One to three agents tried each question."""
    rows, questions = [], {each.question for each in asked}
    for kind in KINDS:
        drawn = (task(kind, chance) for _ in range(10_000))
        others = (each for each in drawn if each.question not in questions)
        for each in (next(others) for _ in range(questions_of_each_kind)):
            for agent in chance.sample([*AGENTS], chance.randint(1, 3)):
                wrong = each.kind.obvious if chance.random() < 0.6 else each.kind.mistaken
                code = each.kind.right if chance.random() < AGENTS[agent] else wrong
                rows.append(
                    {
                        "question": each.question,
                        "agent": agent,
                        "code": code,
                        "right": code == each.kind.right,
                    }
                )
    chance.shuffle(rows)
    return rows
