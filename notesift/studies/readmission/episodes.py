"""Merging of admissions into episodes of care, and each episode's readmission status."""

import numpy as np
import pandas as pd

from notesift.errors import NotesiftError

_DAY = pd.Timedelta(days=1)


def join_admissions(admissions: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the valid admissions by patient and time, with their `episode`, and counts of the corrections.

    An admission extends the previous episode if it starts by that episode's last day, or on the day after a transfer.
    """
    is_valid = (admissions["patient"] != "") & admissions["admitted"].notna()
    counts = {"Rows with no patient or no admission date, left out": int((~is_valid).sum())}
    rows = admissions[is_valid].assign(patient_index=lambda table: pd.factorize(table["patient"], sort=True)[0])
    if rows.empty:
        raise NotesiftError("No stay has both a patient and an admission date.")
    counts["Rows that continue or repeat a stay, joined to it"] = int(rows["stay"].duplicated().sum())
    admissions = _merge_duplicate_admissions(rows)
    is_reversed = admissions["discharged"] < admissions["admitted"].dt.normalize()
    if is_reversed.mean() > 0.5:
        raise NotesiftError("Most stays end before they begin. Check --admit-column and --discharge-column.")
    counts["Stays that end before they begin, taken to end that day"] = int(is_reversed.sum())
    admissions["discharged"] = admissions["discharged"].mask(
        admissions["discharged"] < admissions["admitted"], admissions["admitted"]
    )
    admissions = admissions.sort_values(["patient_index", "admitted", "discharged", "stay"], ignore_index=True)

    patient_indices, died = admissions["patient_index"], admissions["died"] == 1
    episode_end = (
        admissions["discharged"].fillna(admissions["admitted"]).dt.normalize()
        + admissions["transferred"].astype(int) * _DAY
    )
    continues = (
        admissions["admitted"].dt.normalize()
        <= episode_end.groupby(patient_indices).cummax().groupby(patient_indices).shift()
    )
    admissions["episode"] = (~continues).cumsum() - 1
    death_episode = admissions["episode"].where(died).groupby(patient_indices).transform("min")
    after_death = admissions["episode"] > death_episode
    counts["Stays joined to the one before, as transfers or overlaps"] = int((continues & ~after_death).sum())
    counts["Stays after one that ended in death, left out"] = int(after_death.sum())
    admissions = admissions[~after_death].reset_index(drop=True)
    return admissions.assign(episode=pd.factorize(admissions["episode"])[0]), counts


def find_episodes(admissions: pd.DataFrame, days: int, data_end: pd.Timestamp | None) -> pd.DataFrame:
    """Aggregate `join_admissions` output by episode. `readmitted` is 1 or 0 if `status` is `at risk`, else NA."""
    by_episode = admissions.groupby("episode")
    first_admissions = admissions.drop_duplicates("episode").set_index("episode")
    episodes = first_admissions[["patient", "stay", "admitted"]].assign(discharged=by_episode["discharged"].max())
    episodes["stays"] = by_episode.size()
    episodes[["age", "sex", "race"]] = by_episode[["age", "sex", "race"]].first()

    discharge_date, death_flags, death = (
        episodes["discharged"].dt.normalize(),
        by_episode["died"].max(),
        first_admissions["death"].dt.normalize(),
    )
    is_open = admissions.drop_duplicates("episode", keep="last").set_index("episode")["discharged"].isna()
    days_to_next = (
        episodes["admitted"].groupby(first_admissions["patient_index"]).shift(-1).dt.normalize() - discharge_date
    ).dt.days
    is_last = ~first_admissions["patient_index"].duplicated(keep="last")
    # A date of death may be truncated to the month, so it is applied only to the last episode.
    died = (death_flags == 1) | (death_flags.isna() & is_last & (death <= discharge_date))
    lacks_follow_up = discharge_date + days * _DAY > data_end if data_end is not None else False
    episodes["status"] = np.select([died, is_open | lacks_follow_up], ["died", "not followed"], "at risk")
    episodes["days_to_next"] = days_to_next.astype("Int64")
    at_risk = episodes["status"] == "at risk"
    episodes["readmitted"] = (days_to_next <= days).astype("Int64").where(at_risk)
    episodes["died_at_home"] = at_risk & is_last & (death <= discharge_date + days * _DAY)
    return episodes.reset_index(drop=True)


def _merge_duplicate_admissions(rows: pd.DataFrame) -> pd.DataFrame:
    repeated = rows["stay"].duplicated(keep=False)
    duplicate_groups = rows[repeated].groupby("stay", as_index=False)
    if (duplicate_groups["patient_index"].nunique()["patient_index"] > 1).any():
        raise NotesiftError("Different patients share the id of a stay. Name a column of unique ids with --id-column.")
    aggregations = dict.fromkeys(rows.columns.drop("stay"), "first") | {"admitted": "min"}
    merged = duplicate_groups.agg(aggregations | dict.fromkeys(("discharged", "died", "transferred"), "max"))
    return pd.concat([rows[~repeated], merged], ignore_index=True) if len(merged) else rows.copy()
