//! The library's contract: its defaults, tables in memory, events and errors.

use std::sync::{Arc, Mutex};

use flowwarden::tables::{self, ReadOptions, RowError};
use flowwarden::{Column, Control, Data, Error, Event, Model, SplitOptions, Table, TrainOptions};

use crate::{CLASSES, TestDirectory, generate_flows};

fn read_flows(directory: &TestDirectory) -> Table {
    tables::read(&[directory.0.path().join("flows.csv")], &ReadOptions::default()).unwrap().0
}

fn train_default(data: impl Into<Data>) -> flowwarden::Result<Model> {
    Ok(flowwarden::train(data, &TrainOptions::default(), &Control::default())?.experiment.model)
}

#[test]
fn default_options_on_a_file_or_a_table_give_the_model_of_the_command() {
    let directory = TestDirectory::new();
    directory.run("train flows.csv -o model");
    let expected = std::fs::read(directory.0.path().join("model")).unwrap();
    assert!(train_default(&directory.0.path().join("flows.csv")).unwrap().to_bytes() == expected);
    assert!(train_default(read_flows(&directory)).unwrap().to_bytes() == expected);
}

#[test]
fn predictions_on_a_table_are_in_row_order() {
    let table = read_flows(&TestDirectory::new());
    let model = train_default(table.clone()).unwrap();
    let unlabelled = Table::unlabelled(table.columns).unwrap();
    let result = flowwarden::predict(&model, unlabelled, &Default::default(), &Control::default()).unwrap();
    let names: Vec<&str> = result.classes.iter().map(|&class| model.classes[class].name.as_str()).collect();
    assert_eq!(names, Vec::from_iter((0..700).map(|row| CLASSES[row % 4])));
    assert_eq!((result.positions, result.probabilities), (Vec::from_iter(0..700), None));
}

#[test]
fn events_report_reading_and_then_training() {
    let (directory, events) = (TestDirectory::new(), Arc::new(Mutex::new(Vec::new())));
    let recorded = events.clone();
    let control = Control::with_callback(move |event| {
        recorded.lock().unwrap().push(match event {
            Event::Reading { bytes_read, total_bytes } => format!("{bytes_read}/{total_bytes}"),
            Event::Progress(progress) => progress.task_name.into(),
            _ => unreachable!("training emits no other event"),
        });
    });
    flowwarden::train(&directory.0.path().join("flows.csv"), &TrainOptions::default(), &control).unwrap();
    let (events, size) = (events.lock().unwrap(), directory.read("flows.csv").len());
    assert_eq!((&*events[0], &*events[events.len() - 1]), (&*format!("{size}/{size}"), "testing"));
}

#[test]
fn a_stop_request_before_there_is_a_result_is_an_error() {
    let (directory, control) = (TestDirectory::new(), Control::default());
    let (path, table) = (directory.0.path().join("flows.csv"), read_flows(&directory));
    let model = train_default(&path).unwrap();
    control.request_stop();
    for data in [Data::from(&path), table.into()] {
        assert!(matches!(flowwarden::train(data.clone(), &Default::default(), &control), Err(Error::Interrupted)));
        assert!(matches!(flowwarden::predict(&model, data, &Default::default(), &control), Err(Error::Interrupted)));
    }
}

#[test]
fn an_error_of_the_batch_callback_is_returned() {
    let directory = TestDirectory::new();
    let path = directory.0.path().join("flows.csv");
    let model = train_default(&path).unwrap();
    let result = flowwarden::predict_batches(&model, &path, &Control::default(), |_, _| Err(Error::NoTestRows));
    assert!(matches!(result, Err(Error::NoTestRows)));
}

#[test]
fn errors_are_typed_and_name_no_flag() {
    let directory = TestDirectory::new();
    directory.write("text.csv", &(generate_flows(0..300) + "300,10.0.0.1,soon,1,tcp,60,Normal\n"));
    let error = train_default(&directory.0.path().join("text.csv")).unwrap_err();
    assert!(error.to_string().ends_with("text.csv, line 302: column `duration`: `soon` is not a number"), "{error}");
    assert!(matches!(
        error,
        Error::BadRow { error: tables::Error::Row { cause: RowError::NotANumber(..), .. }, may_be_categorical: true }
    ));

    let table = read_flows(&directory);
    let model = train_default(table.clone()).unwrap();
    let other = Table::unlabelled(vec![Column::numeric("ttl", vec![64.0])]).unwrap();
    let error = flowwarden::predict(&model, other, &Default::default(), &Control::default()).unwrap_err();
    assert!(matches!(error, Error::MissingColumns { columns, .. } if columns == ["duration", "orig_pkts", "proto"]));

    let options =
        TrainOptions { split: SplitOptions { test_fraction: Some(1.0), ..Default::default() }, ..Default::default() };
    assert!(matches!(flowwarden::train(table.clone(), &options, &Control::default()), Err(Error::InvalidOption(_))));
    assert!(matches!(train_default(Table { labels: vec![0], ..table }), Err(Error::Table(_))));
}
