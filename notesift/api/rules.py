"""Export a built-in model's rules, and run the examples of rule files."""

import shutil
from pathlib import Path
from typing import NamedTuple

from notesift.corpora.output import write_directory_atomically
from notesift.errors import NotesiftError
from notesift.models.registry import TASKS
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.rules.model import RuleModel
from notesift.rules.schema import PACKAGED_RULES, list_rule_files
from notesift.training.loading import StoredModel, is_built_in, load_model


class ExampleResult(NamedTuple):
    """The outcome of one `[[examples]]` entry. The label tuples are sorted, and include derived labels."""

    text: str
    expected: tuple[str, ...]
    predicted: tuple[str, ...]
    rules: dict[str, str]
    """For each label with a match, the id of its best rule, followed by that of any score cap."""

    @property
    def passed(self) -> bool:
        return self.expected == self.predicted


def export_rules(model: str, output: str | Path, *, overwrite: bool = False) -> list[Path]:
    """Write a built-in model's rule files to a directory, which can be edited and used as a model.

    Args:
        model: The name of a built-in model.
        output: The directory to write. Its name becomes the name of the model.
        overwrite: Replace the rule files if `output` already has them.

    Returns:
        The written files, with the entry file `task.toml` first.
    """
    if not is_built_in(model):
        raise NotesiftError(f"model must be one of {', '.join(TASKS.builtins)}; got {str(model)!r}.")
    if is_built_in(str(Path(output))):
        raise NotesiftError(f"--model {output} would mean the built-in model. Choose another name: {output}-local.")
    sources = list_rule_files(PACKAGED_RULES / model)
    with write_directory_atomically(output, overwrite=overwrite, inputs=sources, private=False) as staging_directory:
        for source in sources:
            shutil.copyfile(source, staging_directory / source.name)
    return [Path(output) / source.name for source in sources]


def run_rule_examples(model: str | Path, *, options: PipelineOptions = PipelineOptions()) -> list[ExampleResult]:
    """Label the `[[examples]]` of a rule model, and compare the labels with the expected ones.

    Args:
        model: A rule file, a rule directory, a tuned copy of either, or the name of a built-in model.
        options: The vocabulary, cues and other pipeline options to use.

    Returns:
        One result for each example, in file order.
    """
    loaded = load_model(model, options)
    rule_model = loaded.inner if isinstance(loaded, StoredModel) else loaded
    if not isinstance(rule_model, RuleModel) or not (examples := rule_model.file.examples):
        raise NotesiftError(f"{model} has no [[examples]]. Add them to a .toml rule file, each with text and labels.")
    policy = loaded.task.policy
    predictions = loaded.predict(Pipeline(options).parse_texts([example.text for example in examples]))
    results = []
    for example, prediction in zip(examples, predictions, strict=True):
        derived = {label for label, sources in policy.derived.items() if not example.labels.isdisjoint(sources)}
        results.append(
            ExampleResult(
                example.text,
                expected=tuple(sorted(example.labels | derived)),
                predicted=tuple(sorted(policy.select_labels(prediction.scores))),
                rules={label: passages[0].rule for label, passages in prediction.evidence.items()},
            )
        )
    return results
