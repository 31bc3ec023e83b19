"""Customers' questions to a made-up phone company. They are model-written and model-labelled.

They have few values, many neighbouring kinds, and some words in capitals that are not values at all.
"""

WORDINGS = {
    "sim-not-arrived": "My SIM still hasn't come|I ordered a SIM two weeks ago, where is it?"
    "|nothing in the post yet, can you track it|Is there a way to see where my new card is?"
    "|I am still waiting for the SIM you sent|Has my order been lost in the mail?",
    "sim-activate": "How do I activate my SIM?|The card came today, what do I do to get it working?"
    "|need to switch on my new sim|What are the steps to start using the SIM?"
    "|Can you turn on the line for the card I just got?|activation help please",
    "sim-lost": "I lost my phone, please block it|Somebody stole my mobile on the train"
    "|Can you suspend my line? I can't find my handset|my phone is gone and I'm worried someone will use it"
    "|How do I report a stolen device?|I left my phone in a taxi, what should I do?",
    "esim": "Do you support eSIM?|How do I move to an eSIM?|Can I get a QR code in place of a plastic card?"
    "|I want a digital sim for my watch|Is there a way to use your network without a physical SIM?"
    "|my new phone has no sim tray",
    "puk": "My phone is asking for a PUK|I typed the wrong PIN three times|Where do I find my PUK code?"
    "|the sim is locked after too many tries|How do I unblock my PIN?|I forgot my PIN and now I'm locked out",
    "pin-change": "How do I change my PIN?|I'd like to set a different PIN"
    "|Can I choose my own code for the SIM?"
    "|where can i update the four digit code|I want a new PIN|Is it possible to pick another PIN number?",
    "bill-high": "Why is my bill so high this month?|I was charged much more than usual"
    "|There's an extra amount on my invoice that I don't understand|What is this additional fee?"
    "|my bill doubled, why|Can you explain why I owe more than my plan costs?",
    "bill-twice": "I was charged twice|You took the same payment two times"
    "|There is a duplicate charge on my card"
    "|Why do I see two identical debits from you?|double billed this month"
    "|My bank shows the payment went out more than once",
    "bill-copy": "Can I get a copy of my bill?|Where do I download invoices?"
    "|I need last month's statement as a PDF"
    "|send me my receipts please|How can I see my old bills?|My accountant needs a VAT invoice",
    "payment-failed": "My payment didn't go through|Why was my card declined?|I tried to pay but got an error"
    "|the app won't take my Visa|I can't pay my bill, it keeps failing|Why did you reject my payment?",
    "payment-method": "How do I change the card I pay with?|I want to pay by direct debit from now on"
    "|Can I use PayPal?|update my bank details|I have a new credit card, where do I enter it?"
    "|What ways of paying do you accept?",
    "refund": "I want my money back|How do I get a refund?|Can you reimburse me for the days without service?"
    "|please return what I paid for the add-on|I bought the wrong bundle, can it be refunded?"
    "|Am I entitled to a refund?",
    "refund-missing": "My refund hasn't arrived|You promised my money back last week and I don't see it"
    "|How long does a refund take to show up?|still waiting on the reimbursement"
    "|Where is my refund?|The credit you agreed to is not on my statement",
    "roaming-cost": "How much does it cost to use my phone in Spain?|Will I pay extra abroad?"
    "|What are your roaming rates?|is data free in the EU|I'm going to the US, what will calls cost?"
    "|Are there fees for texting while I travel?",
    "roaming-broken": "I'm in France and have no service|My data doesn't work abroad|Roaming isn't working"
    "|just landed and my phone won't connect|Why can't I make calls outside the country?"
    "|I can't get on any network on holiday",
    "no-signal": "I have no signal at home|Is the network down in my area?|My phone says no service"
    "|reception has been terrible since this morning|Is there an outage?|Why do I have zero bars?",
    "data-slow": "My internet is very slow|Why does everything take ages to load?|5G is crawling"
    "|Are you throttling my connection?|videos keep buffering on mobile data"
    "|The speed is much worse than before",
    "data-left": "How much data do I have left?|Where can I check my usage?|Have I used up my allowance?"
    "|remaining gigabytes|How many GB have I used this month?|Am I close to my limit?",
    "data-more": "I ran out of data, can I buy more?|How do I add 5 GB?|I need extra internet until Friday"
    "|top up my data|Do you sell data boosts?|Can I get a few more gigabytes this month?",
    "plan-change": "I want to change my plan|Can I move to a cheaper tariff?|How do I upgrade to unlimited?"
    "|switch me to the family package|Is it possible to downgrade?|I'd like a different subscription",
    "cancel": "How do I cancel my contract?|I want to leave|Please close my account"
    "|i don't need this line any more|What do I have to do to end my subscription?|Terminate my service",
    "port-in": "Can I keep my old number?|How do I bring my number over to you?"
    "|I'm joining from another provider and want the same number|transfer my existing number"
    "|Where do I enter my PAC?|Will my current number still work if I switch to you?",
    "address": "I've moved house|How do I change my address?|Please update where you send my post"
    "|my postcode is wrong on the account|Can I edit my personal details?|I live somewhere else now",
    "voicemail": "How do I listen to my voicemail?|Turn off the answering service"
    "|I can't get into my messages"
    "|set up voicemail|How do I record a greeting?|What number do I ring to hear missed messages?",
}


def rows():
    pairs = [(kind, question) for kind, wordings in WORDINGS.items() for question in wordings.split("|")]
    return [
        {"task": str(number), "question": question, "template": kind}
        for number, (kind, question) in enumerate(pairs)
    ]
