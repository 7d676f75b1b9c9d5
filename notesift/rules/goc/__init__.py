"""Goals of care."""

from notesift.models.base import Prediction
from notesift.models.policy import DecisionPolicy
from notesift.models.task import TaskSpec
from notesift.rules.schema import declare_packaged_task


def _reconcile_code_status(prediction: Prediction, rule_prediction: Prediction, policy: DecisionPolicy) -> None:
    """Give a trained model the rules' code status, unless its labels contradict that status."""
    status, scores = rule_prediction.details["code_status"], prediction.scores
    final, superseded = ("COD", "LIM") if status == "full_code" else ("LIM", "COD")
    # Passage scores ignore order, so the rules decide which of COD and LIM is final.
    reaches_threshold = final in scores and scores[final] >= policy.thresholds[final]
    if status and reaches_threshold and final not in policy.drop_outranked(scores):
        del scores[superseded]
    labels = policy.select_labels(scores)
    if not status or (final in policy.thresholds and final not in labels):
        status = "limited" if "LIM" in labels else "full_code" if "COD" in labels else None
    prediction.details["code_status"] = status


TASK = declare_packaged_task(
    TaskSpec(
        "goc",
        details=("code_status",),
        ignored_columns=("None", "Ambiguous", "original_row"),
        postprocess=_reconcile_code_status,
    )
)
