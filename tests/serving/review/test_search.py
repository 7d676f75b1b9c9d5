import pytest

EXPECTED_CODES = {
    "icd9": {
        "hypertension": "401.9",
        "CHF": "428.0",
        "chf": "428.0",
        "heart attack": "410.90",
        "pneumonia": "486",
        "7862": "786.2",
        "v13.02": "V13.02",
        "urinary infection site": "599.0",
        "wheez": "786.07",
    },
    "icd10": {
        "hypertens": "I10",
        "diab": "E11.9",
        "hypertension": "I10",
        "CHF": "I50.9",
        "afib": "I48.91",
        "j189": "J18.9",
        "wheez": "R06.2",
    },
}


def find_labels(client, query):
    return client.post_json("labels", query=query)


@pytest.mark.parametrize(("model", "category"), [("icd9", "428"), ("icd10", "I50")])
def test_common_billable_codes_rank_first(open_client, model, category):
    client = open_client(["CLINICAL HISTORY: Cough."], model)
    expected = EXPECTED_CODES[model]
    assert {query: find_labels(client, query)[0]["label"] for query in expected} == expected
    for query, unexpected_word in (("hypertension", "pregnancy"), ("hypertens", "pregnancy"), ("CHF", "Crimean")):
        assert not any(unexpected_word in match["title"] for match in find_labels(client, query)[:3])
    assert "pregnancy" in find_labels(client, "hypertension pregnancy")[0]["title"]
    codes = [match["label"] for query in (category, "heart failure") for match in find_labels(client, query)]
    assert codes and all(map(client.store.code_system.is_billable, codes))
    client.save_answers(1, "ann", {category: True}, expected_status=422)
    client.save_answers(1, "ann", {codes[0]: True})


def test_labels_are_found_without_a_code_system(open_client):
    client = open_client(["Stable."])
    assert [find_labels(client, query)[0]["label"] for query in ("hos", "Limitations")] == ["HOS", "LIM"]
