//! Hints that name the command-line option which resolves an error.

use anyhow::anyhow;
use flowwarden::Error;
use flowwarden::attribution::Error as ExplainError;
use flowwarden::compression::Error as ShrinkError;
use flowwarden::models::Error as ModelError;
use flowwarden::tables::{Error as TableError, format_names};
use flowwarden_papers::Error as PapersError;

/// Adds a hint to `error`, if one applies to its variant.
pub fn add_hint(error: anyhow::Error) -> anyhow::Error {
    let message = match error.downcast_ref() {
        Some(error @ PapersError::UnknownExperiment(_)) => Some(format!("{error}\n  --list prints their names")),
        _ => error.downcast_ref().and_then(describe_error),
    };
    message.map_or(error, |message| anyhow!(message))
}

fn describe_error(error: &Error) -> Option<String> {
    const BAD_ROW_HINT: &str = "mend the row, or leave such rows out with --skip-bad-rows";
    let hint = match error {
        Error::Table(error) => return describe_table_error(error),
        Error::Model(ModelError::MissingBenignOrAttack { classes, has_benign }) => {
            let (classes, missing) = (format_names(classes), if *has_benign { "an attack" } else { "benign" });
            let hint = "name the benign ones with --benign, or use --task multiclass";
            return Some(format!("none of the classes {classes} is {missing}\n  {hint}"));
        }
        Error::BadRow { may_be_categorical: false, .. } => BAD_ROW_HINT,
        Error::BadRow { .. } => {
            &format!("{BAD_ROW_HINT}, or if the column holds categories, name it with --categorical")
        }
        Error::MissingColumns { origins: Some(_), .. } => "a model that is trained with --portable runs on both",
        Error::Model(ModelError::UnknownControlledColumns) => "name the columns with --evasion-columns",
        Error::Explain(ExplainError::MissingBackground) => "give some with --background",
        Error::Explain(ExplainError::NotANetwork | ExplainError::UnsupportedLayer(_)) => "use --method shap or lime",
        Error::Explain(ExplainError::LimeSampleCount { min, max, .. }) if min > max => "use --method shap",
        Error::Explain(ExplainError::LimeSampleCount { .. }) => "set --samples",
        Error::Shrink(ShrinkError::MissingClasses(_)) => {
            "give the rows that the model was trained on, or --allow-class-loss"
        }
        _ => return None,
    };
    Some(format!("{error}\n  {hint}"))
}

fn describe_table_error(error: &TableError) -> Option<String> {
    let hint = match error {
        TableError::MissingLabel { file, columns } => {
            let hint = "name the label's column with --label";
            return Some(format!("{file} has no column `label` and is of no known data set: {hint}\n  {columns}"));
        }
        TableError::LabelRulesWithoutTraffic => {
            return Some("--labels is for captures and Zeek logs; name a table's label with --label".into());
        }
        TableError::TooMuchText { column, .. } => &format!("leave out column `{column}` with --ignore"),
        TableError::MixedInputs { .. } => {
            "name files of one kind, or use --portable to keep the columns that both have"
        }
        TableError::UnlabelledTraffic => {
            "give --labels FILE: a CSV with the columns start, end, src, dst, dst_port and class"
        }
        TableError::EmptySplit { .. } => "bring more rows, files or groups, or a test file with --test",
        TableError::MissingTimes => "name the column that holds it with --time",
        _ => return None,
    };
    Some(format!("{error}\n  {hint}"))
}
