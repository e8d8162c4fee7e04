//! The origin of a table in memory.

use flowwarden_flows::features::{FEATURES, FeatureSet};
use flowwarden_tables::{Origin, is_portable_column};

/// Infers from the `names` of a table's columns whether they are the detector's features, or those of a known data set.
///
/// ```
/// let infer = |names: &[&str]| flowwarden::infer_origin(&Vec::from_iter(names.iter().map(|&name| name.into())));
/// assert!(infer(&["duration", "channel_flows_1m"]).feature_version.is_some());
/// assert!(infer(&["duration", "proto"]).feature_version.is_none());
/// assert_eq!(infer(&["L4_DST_PORT", "IN_BYTES", "L7_PROTO"]).data_set.unwrap(), "NF-v2");
/// ```
pub fn infer_origin(names: &[String]) -> Origin {
    let is_feature = |name: &String| FEATURES.iter().any(|feature| feature.name == name);
    // Any table of flows may have the portable columns.
    if names.iter().all(is_feature) && !names.iter().all(|name| is_portable_column(name)) {
        Origin { feature_version: Some(FeatureSet::CURRENT.0), ..Origin::default() }
    } else {
        Origin::from_column_names(names)
    }
}
