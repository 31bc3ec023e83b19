"""Generated questions from two made-up domains. The templates, and so the labels, are model-written.

Many values are plain lower-case words that no masking can recognise, and many templates are near twins.
"""

import random
import re

VALUES = {
    "person": "Mara Ivens|Tobias Okoro|li wen|Ann|Priyanka Rao|j.doe|Sven|the night manager"
    "|Carlos de la Vega",
    "city": "Lisbon|new york|Kuala Lumpur|oslo|Rio de Janeiro|the harbour district|Accra|San Jose",
    "product": "garden hoses|wireless earbuds|oat milk|Trail Runner 2 shoes|cast iron pans|cat litter"
    "|USB-C hubs|yoga mats|birthday candles|a folding camping table with cup holders",
    "period": "last week|March 2024|the past 30 days|Q3|yesterday|2021|the summer sale|1/2/2023",
    "number": "3|10|five|250|two|12.5|40",
    "state": "pending|cancelled|delivered|on hold|refunded|suspected fraud",
    "topic": "battery life|late delivery|being too small|the colour|rude staff|missing parts|water damage",
    "service": "checkout|billing-api|the search cluster|auth_v2|image resizer|Postgres|mobile gateway|ledger",
    "metric": "latency|error rate|memory use|disk pressure|queue depth|cold starts",
    "label": "bug|help wanted|security|'good first issue'|needs design|P1|flaky tests",
    "text": '"Back in five minutes"|we are looking into it|Thanks, fixed in the next release|"do not merge"'
    "|please add a test for the empty case",
    "env": "staging|production|eu-west-1|the canary|dev",
}

DOMAINS = {
    "shop": [
        "How many orders of {product} were {state} in {period}?",
        "How many orders did {person} place in {period}?",
        "How much did {person} spend on {product} in {period}?",
        "How much revenue came from {city} in {period}?",
        "List the top {number} best-selling products in {city}",
        "List the top {number} customers by spend during {period}",
        "List the reviews of {product} that mention {topic}",
        "Summarise what customers say about {product}",
        "Which customers complained about {topic}?",
        "Which warehouse is closest to {city} and has {product} in stock?",
        "Find the cheapest {product} with at least {number} reviews",
        "Show the most recent {state} order",
        "Show the total cost of the most recent {state} order of {person}",
        "Reduce the price of {product} by {number} percent",
        "Increase the stock of {product} by {number} units",
        "Add {product} to the wish list of {person}",
        "Change the delivery city of {person}'s last order to {city}",
        "Notify {person} about their {state} order with the message {text}",
        "Draft a refund note for {product}, returned because of {topic}",
        "Compare sales of {product} between {city} and {city}",
        "What share of orders from {city} were {state}?",
        "What is the average delivery time from {city} to {city}?",
    ],
    "operations": [
        "What was the peak {metric} of {service} in {period}?",
        "What was the average {metric} of {service} in {env}?",
        "Plot {metric} for {service} over {period}",
        "Alert {person} when the {metric} of {service} passes {number}",
        "Who deployed {service} to {env} most recently?",
        "Who was on call for {service} in {period}?",
        "Roll back {service} in {env}",
        "Restart {service} in {env} and wait until it is healthy",
        "Scale {service} to {number} replicas",
        "Show open issues labelled {label}",
        "Count the issues labelled {label} that {person} closed in {period}",
        "Assign the oldest {label} issue in {service} to {person}",
        "Open an issue in {service} about {metric}",
        "Reply {text} on the latest pull request by {person}",
        "Set my status to {text}",
        "How many commits did {person} make to {service} in {period}?",
        "Give {person} read access to {service}",
        "Which services depend on {service}?",
        "Which {number} services had the worst {metric} in {period}?",
        "Did the last release of {service} make {metric} worse?",
    ],
}


def fill(template, chance):
    return re.sub(r"\{(\w+)\}", lambda slot: chance.choice(VALUES[slot[1]].split("|")), template)


def generate(domain, each=5, seed=0):
    """Distinct questions, as rows with `task`, `question` and `template`."""
    chance = random.Random(seed)
    rows = []
    for template in DOMAINS[domain]:
        questions = {}
        while len(questions) < each:
            questions[fill(template, chance)] = None
        rows += [{"question": question, "template": template} for question in questions]
    chance.shuffle(rows)
    return [{"task": str(number), **row} for number, row in enumerate(rows)]


# The same requests in other words, by position in DOMAINS.
PARAPHRASES = {
    "shop": {
        1: "Number of purchases made by {person} during {period}",
        2: "{person}'s total outlay for {product}, {period}",
        3: "Earnings from {city} over {period}, please",
        4: "What are the {number} most popular items sold in {city}?",
        5: "Who are our {number} biggest spenders of {period}?",
        7: "Give me a summary of buyer opinion on {product}",
        8: "Who made a complaint regarding {topic}?",
        9: "Nearest depot to {city} where {product} are available",
        10: "What is the lowest priced {product} having {number} or more ratings?",
        13: "Discount {product} {number}%",
        14: "Put {number} more {product} into inventory",
        15: "{person} wants {product} on their wishlist",
        16: "Ship {person}'s latest purchase to {city} instead",
        19: "Does {product} sell better in {city} or in {city}?",
        21: "How long does shipping usually take between {city} and {city}?",
    },
    "operations": {
        0: "Highest {metric} that {service} reached during {period}",
        2: "Draw a chart of {service} {metric}, {period}",
        3: "If {service} {metric} exceeds {number}, warn {person}",
        4: "Which engineer did the latest {env} deployment of {service}?",
        6: "Revert the {env} version of {service}",
        7: "Reboot {env} {service}, then check its health",
        8: "Run {number} instances of {service}",
        9: "Which unresolved tickets have the tag {label}?",
        12: "File a bug on {service} regarding its {metric}",
        14: "My status should now say {text}",
        15: "Count {person}'s commits in {service} during {period}",
        16: "Let {person} view {service}",
        17: "What are the dependents of {service}?",
        19: "Has {metric} regressed since the newest {service} version?",
    },
}


def reworded(domain, each=3, seed=0):
    """Questions that ask what a template asks, in words that it does not use."""
    chance = random.Random(seed)
    return [
        {"task": "reworded", "question": fill(wording, chance), "template": DOMAINS[domain][position]}
        for position, wording in PARAPHRASES[domain].items()
        for _ in range(each)
    ]
