from mock_llm import MockLLMServer, answer_by_keyword, build_completion, get_note_text


def test_service_labels_with_an_llm_and_reports_a_failed_note(serve):
    with MockLLMServer() as llm:
        llm.respond = lambda request: (
            answer_by_keyword(request) if get_note_text(request) == "HOS." else build_completion("?")
        )
        service = serve("--model", "llm:goc", "--llm-url", llm.url, "--llm-model", "mock", "--llm-retries", "0")
        labelled, failed = service.client.post(
            "/v1/label", json={"notes": [{"text": "HOS."}, {"text": "Other."}]}
        ).json()
    assert labelled["labels"] == {"goc_llm": ["HOS"]}
    assert "not valid JSON" in failed["error"]
    assert sorted(llm.list_note_texts()) == ["HOS.", "Other."]
