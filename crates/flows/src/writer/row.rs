//! The columns of a row. Every output format is built on this one list.

use super::ColumnVisitor;
use super::standard::{visit_standard_columns, visit_standard_labels};
use crate::facts::{FACT_GROUPS, FactValue, NameSource};
use crate::features::{FEATURES, FeatureType, Features};
use crate::standard::StandardRow;
use crate::{Flow, Mac, Stage};

/// One row of an output.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// The flow, with its label.
    pub flow: &'a Flow,
    /// Which columns describe it.
    pub content: RowContent<'a>,
    /// Whether it has label columns. A writer applies that of its first row to all rows.
    pub has_labels: bool,
    /// The value of a last column `source_file`, as printable text; `None` if there is no such column.
    pub source_file: Option<&'a str>,
}

/// The columns that describe the flow of a [`Row`].
#[derive(Clone, Copy)]
pub enum RowContent<'a> {
    /// Those of a conn log.
    Record,
    /// The features of an observation, after the columns that identify it.
    Features(Stage, &'a Features),
    /// Those of another tool.
    Standard(&'a StandardRow),
}

impl<'a> Row<'a> {
    /// A row without a source file, which has labels if `flow` has one.
    pub fn new(flow: &'a Flow, content: RowContent<'a>) -> Self {
        Self { flow, content, has_labels: !flow.get_extra(|extra| &extra.label).is_empty(), source_file: None }
    }

    /// Passes the columns to `visitor` in order.
    #[inline(always)]
    pub fn visit_columns(self, visitor: &mut impl ColumnVisitor) {
        match self.content {
            RowContent::Record => self.visit_own_columns(visitor, None),
            RowContent::Features(stage, features) => self.visit_own_columns(visitor, Some((stage, features))),
            RowContent::Standard(row) => {
                visit_standard_columns(visitor, self.flow, row);
                let class = self.has_labels.then(|| self.flow.get_extra(|extra| &extra.label));
                visit_standard_labels(visitor, row.set, class);
            }
        }
        if let Some(name) = self.source_file {
            visitor.visit_text("source_file", "string", name);
        }
    }

    #[inline(always)]
    fn visit_own_columns(self, visitor: &mut impl ColumnVisitor, features: Option<(Stage, &Features)>) {
        let Self { flow, has_labels, .. } = self;
        visitor.visit_seconds("ts", "time", Some(flow.start));
        visitor.visit_text("uid", "string", &flow.uid);
        visitor.visit_addr("id.orig_h", flow.orig.addr);
        visitor.visit_count("id.orig_p", "port", Some(flow.orig.port.into()));
        visitor.visit_addr("id.resp_h", flow.resp.addr);
        visitor.visit_count("id.resp_p", "port", Some(flow.resp.port.into()));
        match features {
            Some((stage, features)) => visit_feature_columns(visitor, stage, features),
            None => visit_record_columns(visitor, flow),
        }
        if has_labels {
            visitor.visit_text("label", "string", flow.get_extra(|extra| &extra.label));
            visitor.visit_text("detailed-label", "string", flow.get_extra(|extra| &extra.detailed_label));
        }
        if features.is_none() {
            visitor.visit_count("vlan", "int", flow.vlan.map(u64::from));
            visit_fact_columns(visitor, flow);
        }
    }
}

#[inline(always)]
fn visit_record_columns(visitor: &mut impl ColumnVisitor, flow: &Flow) {
    let (orig, resp) = (&flow.orig, &flow.resp);
    visitor.visit_literal("proto", "enum", flow.protocol.name().as_bytes());
    visitor.visit_text("service", "string", flow.service_name());
    visitor.visit_seconds("duration", "interval", flow.duration);
    visitor.visit_count("orig_bytes", "count", orig.bytes);
    visitor.visit_count("resp_bytes", "count", resp.bytes);
    visitor.visit_literal("conn_state", "string", flow.state.map_or("", |state| state.name()).as_bytes());
    visitor.visit_bool("local_orig", orig.local);
    visitor.visit_bool("local_resp", resp.local);
    visitor.visit_count("missed_bytes", "count", flow.missed_bytes);
    visitor.visit_text("history", "string", &flow.history);
    visitor.visit_count("orig_pkts", "count", orig.packets);
    visitor.visit_count("orig_ip_bytes", "count", orig.ip_bytes);
    visitor.visit_count("resp_pkts", "count", resp.packets);
    visitor.visit_count("resp_ip_bytes", "count", resp.ip_bytes);
    visitor.visit_text("tunnel_parents", "set[string]", flow.get_extra(|extra| &extra.tunnel_parents));
    visitor.visit_count("ip_proto", "count", Some(flow.protocol.0.into()));
    visitor.visit_literal("orig_l2_addr", "string", orig.mac.map(Mac::to_ascii).as_ref().map_or(&[], |text| text));
    visitor.visit_literal("resp_l2_addr", "string", resp.mac.map(Mac::to_ascii).as_ref().map_or(&[], |text| text));
    visitor.visit_text("orig_name", "string", orig.name.as_deref().unwrap_or_default());
    visitor.visit_text("resp_name", "string", resp.name.as_deref().unwrap_or_default());
    visitor.visit_text("unknown_name", "string", flow.get_extra(|extra| &extra.unknown_name));
}

#[inline(always)]
fn visit_fact_columns(visitor: &mut impl ColumnVisitor, flow: &Flow) {
    visitor.visit_literal("orig_name_source", "enum", flow.orig.name_source.map_or("", NameSource::name).as_bytes());
    visitor.visit_literal("resp_name_source", "enum", flow.resp.name_source.map_or("", NameSource::name).as_bytes());
    for group in FACT_GROUPS {
        let Some(facts) = flow.facts.as_deref().filter(|facts| (group.is_present)(facts)) else {
            visitor.visit_missing_facts(group.columns);
            continue;
        };
        for column in group.columns {
            match (column.get_value)(facts) {
                Some(FactValue::Count(count)) => visitor.visit_count(column.name, "count", Some(count)),
                Some(FactValue::Seconds(duration)) => visitor.visit_seconds(column.name, "interval", Some(duration)),
                Some(FactValue::Text(text)) => visitor.visit_text(column.name, "string", &text),
                None => visitor.visit_missing_facts(std::slice::from_ref(column)),
            }
        }
    }
}

fn visit_feature_columns(visitor: &mut impl ColumnVisitor, stage: Stage, features: &Features) {
    visitor.visit_literal("stage", "enum", stage.name().as_bytes());
    for (feature, &value) in FEATURES.iter().zip(&features.values()) {
        match feature.kind {
            FeatureType::Number => visitor.visit_float(feature.name, value),
            FeatureType::Category(levels) => {
                let level = if value.is_nan() { "" } else { levels[value as usize] };
                visitor.visit_literal(feature.name, "enum", level.as_bytes());
            }
        }
    }
}
