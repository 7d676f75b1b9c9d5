"""The Try tab in headless Chromium, against the real server."""

from playwright.sync_api import expect


def enter_note(page, service, text):
    page.goto(service.url)
    page.wait_for_selector("#try-results[aria-busy=false]")
    page.fill("#try-text", text)
    page.wait_for_selector("#try-results[aria-busy=false]")


def get_label_row(page, label):
    return page.locator(f".result:has(.chip:text-is('{label}'))")


def test_stale_results_are_cleared_while_a_request_is_pending(service, page):
    enter_note(page, service, "She is DNR/DNI.")
    expect(get_label_row(page, "LIM")).to_be_visible()
    pending_routes = []
    page.route("**/v1/label", lambda route: pending_routes.append(route))
    with page.expect_request("**/v1/label"):
        page.fill("#try-text", "He is full code.")
    expect(page.locator("#try-status")).to_have_text("Labelling…")
    assert page.locator("#try-results .result, #try-note mark").count() == 0
    page.unroute("**/v1/label")
    page.fill("#try-text", "He remains full code.")
    expect(get_label_row(page, "COD")).to_be_visible()
    expect(page.locator("#try-status")).to_be_empty()
    expect(page.locator("#problem")).to_be_hidden()


def test_concept_heading_counts_the_listed_rows(service, page):
    enter_note(page, service, "He has asthma.\n" * 503)
    heading, rows = page.locator("#try-concepts h2"), page.locator("#try-concepts .result")
    assert (heading.text_content(), rows.count()) == ("First 500 of 503 concepts", 500)
    page.click(".show-more")
    assert (heading.text_content(), rows.count()) == ("503 concepts", 503)


def test_decisions_and_details_are_explained(service, page):
    enter_note(page, service, "She is DNR/DNI.\n\nThere is a pneumothorax.\n\nFollow up with Dr. Osei on 5/2 at 9 am.")
    expect(get_label_row(page, "LIM")).to_contain_text("Reaches the threshold of 0.50")
    expect(get_label_row(page, "CIM")).to_contain_text("Derived from CAR or LIM. Positive here: LIM.")
    expect(get_label_row(page, "pneumothorax")).to_contain_text("Status: present.")
    expect(page.locator("#try-results")).to_contain_text("Clinician: Dr. Osei")
    assert page.locator("#try-note [data-tag='goc LIM']").count() == 1


def test_hues_do_not_repeat(service, page):
    findings = ["atelectasis", "cardiomegaly", "consolidation", "emphysema", "fibrosis", "pneumonia", "pneumothorax"]
    enter_note(page, service, "She is DNR/DNI. " + " ".join(f"There is {finding}." for finding in findings))
    colours = page.eval_on_selector_all(
        "#try-results .chip[class*=hue-]", "chips => chips.map(chip => getComputedStyle(chip).backgroundColor)"
    )
    assert len(set(colours)) == len(colours) > 8


def test_example_can_be_undone(service, page):
    enter_note(page, service, "My own note.")
    page.click("#example")
    page.click("#example")
    page.click("#undo-example")
    assert page.input_value("#try-text") == "My own note."
    expect(page.locator("#undo-example")).to_be_hidden()
