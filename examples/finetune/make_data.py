#!/usr/bin/env python3
"""Prints reminders, each with the entry that a made-up to-do list has for it, as JSON Lines."""

import json
import random

EXAMPLES = 200
VERBS = ["call", "email", "visit", "pay", "thank", "meet", "text", "invite"]
PEOPLE = ["Ana", "Omar", "the bank", "my sister", "the dentist", "Li", "the plumber", "Grandma"]
CHORES = ["buy milk", "water the plants", "book a flight", "feed the cat", "renew my passport"]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
PHRASINGS = [
    "Remind me to {task} on {day} at {time}.",
    "On {day} at {time} I have to {task}.",
    "I need to {task} at {time} on {day}.",
    "Don't let me forget to {task}, {day} {time}.",
]


def make_example(draw: random.Random) -> dict[str, str]:
    errand = f"{draw.choice(VERBS)} {draw.choice(PEOPLE)}"
    task = draw.choice([errand, errand, draw.choice(CHORES)])
    day = draw.choice(DAYS)
    time = f"{draw.randint(1, 11)}{draw.choice(['am', 'pm'])}"
    return {
        "prompt": draw.choice(PHRASINGS).format(task=task, day=day, time=time),
        "completion": f" TODO[{day[:3]} {time}] {task}",
    }


if __name__ == "__main__":
    draw = random.Random(0)
    for _ in range(EXAMPLES):
        print(json.dumps(make_example(draw)))
