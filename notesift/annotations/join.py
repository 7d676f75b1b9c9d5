"""Join annotations with a notes file, by note id or by admission (as for MIMIC's DIAGNOSES_ICD)."""

from pathlib import Path

import pandas as pd

from notesift.annotations.options import AnnotationOptions
from notesift.annotations.tasks import TaskIndex
from notesift.corpora.cells import normalize_id
from notesift.corpora.columns import find_column, get_candidate_names, normalize_column_name, require_column
from notesift.corpora.notes import ID_COLUMNS, TEXT_COLUMNS
from notesift.corpora.pieces import LINE_COLUMNS, iter_whole_notes
from notesift.corpora.rows import open_rows, wrap_rows_in_memory
from notesift.corpora.selection import Selection
from notesift.errors import NotesiftError

ADMISSION = "hadm_id"


def join_notes(table: pd.DataFrame, options: AnnotationOptions, tasks: TaskIndex, remarks: list[str]) -> pd.DataFrame:
    """Return `table` with the notes file's other columns, whose names are in `attrs["joined"]`."""
    has_text = find_column(table.columns, *get_candidate_names(options.text_column, TEXT_COLUMNS))
    note_id = find_column(table.columns, *get_candidate_names(options.id_column, ID_COLUMNS))
    # The ROW_ID of DIAGNOSES_ICD numbers its own rows, not notes.
    lists_diagnoses = find_column(table.columns, "seq_num") and find_column(table.columns, *tasks.code_columns)
    if not has_text and find_column(table.columns, ADMISSION) and (lists_diagnoses or not note_id):
        joined, annotation_columns = _join_by_admission(table, options, tasks, remarks)
    else:
        joined, annotation_columns = _join_by_note(table, options, remarks), list(table.columns)
    joined.attrs = table.attrs | {"joined": [column for column in joined.columns if column not in annotation_columns]}
    return joined


def join_annotated_pieces(table: pd.DataFrame, options: AnnotationOptions, remarks: list[str]) -> pd.DataFrame:
    """Join the notes that `table` holds in pieces, if all the pieces of each note have the same labels."""
    line_column, id_column, text_column = (
        find_column(table.columns, *names)
        for names in (
            LINE_COLUMNS,
            get_candidate_names(options.id_column, ID_COLUMNS),
            get_candidate_names(options.text_column, TEXT_COLUMNS),
        )
    )
    if not (line_column and id_column and text_column) or id_column == line_column:
        return table
    # Rows that repeat a line, or differ in another column, are separate judgements.
    distinct_rows = table.drop(columns=[line_column, text_column]).drop_duplicates()
    if distinct_rows[id_column].duplicated().any() or table.duplicated([id_column, line_column]).any():
        return table
    rows = wrap_rows_in_memory(list(table.columns), map(list, table.itertuples(index=False)))
    rows.source.path = Path(table.attrs["source"])
    notes = dict(iter_whole_notes(rows, rows.columns.index(id_column), rows.columns.index(text_column)))
    joined = pd.DataFrame(list(notes.values()), table.index[list(notes)], table.columns, dtype=str)
    joined.attrs = table.attrs
    remarks += rows.source.remarks
    return joined.drop(columns=line_column)


def _join_by_note(table: pd.DataFrame, options: AnnotationOptions, remarks: list[str]) -> pd.DataFrame:
    source, names = table.attrs["source"], get_candidate_names(options.id_column, ID_COLUMNS)
    id_column = require_column(table.columns, *names, source=source, option="--id-column")
    ids = table[id_column].map(normalize_id)
    notes = _read_notes_by_key([id_column, *ID_COLUMNS], set(ids) - {""}, options, apply_filters=False)
    if notes.index.has_duplicates:
        raise NotesiftError(f"{options.notes} has duplicate note ids, so it cannot be joined on {id_column}.")
    is_matched = ids.isin(notes.index).to_numpy()
    notes = notes.reindex(ids, fill_value="").set_axis(table.index)
    text_names = [*get_candidate_names(options.text_column, ()), *TEXT_COLUMNS]
    annotation_text_column, note_text_column = (find_column(frame.columns, *text_names) for frame in (table, notes))
    if not is_matched.all():
        message = f"{(~is_matched).sum():,} of the {len(is_matched):,} rows of {source} are not in {options.notes}"
        if not annotation_text_column or not is_matched.any():
            raise NotesiftError(f"{message}. The first is data row {table.index[~is_matched][0] + 1}. Check the ids.")
        remarks.append(f"{message}, and have empty cells in its columns.")
    if annotation_text_column and note_text_column:
        annotation_texts, note_texts = (
            texts[is_matched].str.replace(r"\W+", "", regex=True)
            for texts in (table[annotation_text_column], notes[note_text_column])
        )
        if (
            sum(excerpt not in note_text for excerpt, note_text in zip(annotation_texts, note_texts, strict=True))
            > len(annotation_texts) / 2
        ):
            raise NotesiftError(f"The ids of {source} belong to other texts in {options.notes}. Check both files.")
    annotation_columns = {normalize_column_name(column) for column in table.columns}
    added_columns = [
        column
        for column in notes.columns
        if normalize_column_name(column) not in annotation_columns
        and not (annotation_text_column and column == note_text_column)
    ]
    return pd.concat([table, notes[added_columns]], axis="columns")


def _join_by_admission(
    table: pd.DataFrame, options: AnnotationOptions, tasks: TaskIndex, remarks: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    admissions = table[require_column(table.columns, ADMISSION)].map(normalize_id)
    if code_column := find_column(table.columns, *get_candidate_names(options.label_column, tasks.code_columns)):
        if version_column := find_column(table.columns, "icd_version"):
            versions = table[version_column].map(normalize_id)
            systems = tasks.code_systems
            system = next((system for system in systems if (versions == system.version).any()), systems[0])
            if excluded := set(admissions[versions != system.version]):
                remarks.append(
                    f"{len(excluded):,} admissions are excluded because they are not coded in {system.name}."
                )
            table = table[~admissions.isin(excluded)]
        labels = table[code_column].groupby(admissions).agg(";".join).to_frame()
    else:
        labels = table.set_axis(admissions)
    notes = _read_notes_by_key([ADMISSION], set(labels.index) - {""}, options, apply_filters=True)
    if notes.empty:
        raise NotesiftError(f"No selected note of {options.notes} belongs to an admission of {table.attrs['source']}.")
    note_column_keys = {normalize_column_name(column) for column in notes.columns}
    labels = labels[[column for column in labels.columns if normalize_column_name(column) not in note_column_keys]]
    remarks.append(
        f"Each of {len(notes):,} notes has the labels of its whole admission, which it may not mention. "
        "--unit HADM_ID evaluates by admission."
    )
    return notes.join(labels, how="inner").reset_index(drop=True), list(labels.columns)


def _read_notes_by_key(
    names: list[str], keys: set[str], options: AnnotationOptions, apply_filters: bool
) -> pd.DataFrame:
    """Stream the notes file, and return the rows whose column `names` has one of `keys`, indexed by that key."""
    assert options.notes is not None
    with open_rows(options.notes, encoding=options.encoding, expect=[*names, *TEXT_COLUMNS]) as rows:
        key_index = rows.require_column_index(*names)
        selection = Selection(rows, options.where if apply_filters else (), include_withdrawn=not apply_filters)
        id_index = rows.find_column_index(*get_candidate_names(options.id_column, ()), *ID_COLUMNS)
        text_index = rows.find_column_index(*get_candidate_names(options.text_column, ()), *TEXT_COLUMNS)
        notes = (row for _, row in iter_whole_notes(rows, id_index, text_index))
        selected_rows = [row for row in notes if normalize_id(row[key_index]) in keys and selection.is_selected(row)]
        selection.check_matches()
    return pd.DataFrame(
        selected_rows, columns=rows.columns, index=[normalize_id(row[key_index]) for row in selected_rows], dtype=str
    ).fillna("")
