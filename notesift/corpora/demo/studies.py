"""Fictional patients for the outcome, trend and signal studies. The effects are synthetic, not clinical evidence."""

import math
from datetime import date, timedelta
from random import Random

import pandas as pd

OUTBREAK = {30: 0.22, 31: 0.38, 32: 0.34, 33: 0.2}
"""The fraction of notes with influenza, by week index."""
FIRST_MONDAY = date(2023, 6, 5)

_FLU = ("Fever and aches, has the flu.", "Influenza A confirmed.", "Assessment: influenza. Rest and fluids.")
_NOT_FLU = (
    "No flu.",
    "Flu shot given today.",
    "Her son has the flu.",
    "Had the flu last year.",
    "History of influenza.",
    "Negative for influenza.",
    "Return if flu symptoms develop.",
    "Immunizations: influenza, tetanus.",
)
_VISITS = ("Seen for back pain.", "Mild headache.", "Has a cough.", "Routine check, feels well.", "Rash on one arm.")
_DRUGS = {
    ("simvastatin", "Zocor"): 0.35,
    ("clarithromycin", "Biaxin"): 0.25,
    ("lisinopril",): 0.3,
    ("metformin",): 0.25,
    ("warfarin", "Coumadin"): 0.2,
    ("omeprazole",): 0.25,
}
_NOT_TAKEN = ("Allergies: {}.", "Allergic to {}.", "Not taking {}.", "Her mother takes {}.")
_NOT_HAD = ("No {}.", "Family history of {}.", "Call if {} develops.")


def generate_study_tables(seed: int = 0) -> dict[str, pd.DataFrame]:
    """Tables by file name."""
    return {
        "surgery.csv": generate_surgery_table(seed),
        "clinic_notes.csv": generate_clinic_notes(seed),
        "drug_notes.csv": generate_drug_notes(seed),
    }


def generate_surgery_table(seed: int = 0) -> pd.DataFrame:
    """Survival after cancer surgery. Age, stage, nodes and the marker matter, and sex does not."""
    random, rows = Random(seed), []
    for patient in range(1, 601):
        age, stage = round(random.gauss(64, 10)), random.choice((0, 0, 1, 1, 2))
        nodes, marker = int(random.expovariate(0.35)), round(random.lognormvariate(1.2, 0.9), 1) + 0.1
        risk = 0.03 * (age - 64) + 0.55 * stage + 0.5 * math.log1p(nodes) + 0.3 * math.log(marker)
        death, follow_up = random.expovariate(math.exp(risk) / 15_000), random.uniform(1500, 3300)
        rows.append(
            {
                "patient_id": patient,
                "age": age,
                "sex": random.choice("FM"),
                "stage": "I" * (stage + 1),
                "nodes": nodes,
                "marker": round(marker, 1) if random.random() > 0.08 else None,
                "days": math.ceil(min(death, follow_up)),
                "died": int(death <= follow_up),
            }
        )
    return pd.DataFrame(rows)


def generate_clinic_notes(seed: int = 0, *, outbreak: bool = True) -> pd.DataFrame:
    """Forty weeks of visits. In autumn many notes name flu without affirming it, and in January it may break out."""
    random, rows = Random(seed), []
    for week in range(40):
        probability = OUTBREAK.get(week, 0.03) if outbreak else 0.03
        for _ in range(random.randint(50, 70)):
            day, visit = FIRST_MONDAY + timedelta(weeks=week, days=random.randrange(5)), random.choice(_VISITS)
            case, other = random.choice(_FLU), random.choice(_NOT_FLU)
            is_case, is_mentioned = random.random() < probability, random.random() < (0.7 if 18 <= week < 23 else 0.1)
            text = f"{visit}\n{case if is_case else other if is_mentioned else 'Follow up as needed.'}"
            rows.append({"patient_id": random.randint(1, 5000), "date": str(day), "text": text})
    return _add_row_ids(rows)


def generate_drug_notes(seed: int = 0, *, interaction: bool = True) -> pd.DataFrame:
    """Two visits a patient. Simvastatin with clarithromycin may cause rhabdomyolysis, and no other drug does anything.

    Warfarin and hip fractures both go with age, so they look linked until age is adjusted for.
    """
    random, rows = Random(seed), []
    for patient in range(1, 1501):
        age, day = random.randint(40, 89), FIRST_MONDAY + timedelta(days=random.randrange(300))
        person = {"patient_id": patient, "age": age, "sex": random.choice("FM")}
        age_factor = 1 / (1 + math.exp((72 - age) / 6))
        drugs = [
            names
            for names, probability in _DRUGS.items()
            if random.random() < (0.6 * age_factor if "warfarin" in names else probability)
        ]
        has_both_drugs = {"simvastatin", "clarithromycin"} <= {names[0] for names in drugs}
        risks = {
            "rhabdomyolysis": 0.3 if has_both_drugs and interaction else 0.02,
            "a hip fracture": 0.3 * age_factor,
            "nausea": 0.08,
        }
        events = [event for event, risk in risks.items() if random.random() < risk]
        first_note = f"Medications: {', '.join(map(random.choice, drugs)) or 'none'}."
        second_note = f"Presents with {' and '.join(events)}." if events else "Feels well."
        # Non-affirmed mentions, which would create a false signal if they were counted.
        unused, absent = random.choice(_NOT_TAKEN), random.choice(_NOT_HAD)
        if "nausea" in events and ("metformin",) not in drugs:
            first_note += f"\n\n{unused.format('metformin')}"
        if ("lisinopril",) in drugs and "rhabdomyolysis" not in events:
            second_note += f" {absent.format('rhabdomyolysis')}"
        second_day = day + timedelta(days=random.randint(7, 60))
        rows += [
            person | {"date": str(day), "text": first_note},
            person | {"date": str(second_day), "text": second_note},
        ]
    return _add_row_ids(rows)


def _add_row_ids(rows: list[dict[str, object]]) -> pd.DataFrame:
    table = pd.DataFrame(rows).sort_values("date", kind="stable", ignore_index=True)
    table.insert(0, "note_id", table.index + 1)
    return table
