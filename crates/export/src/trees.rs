//! A tree ensemble as one ONNX operator.

use flowwarden_models::trees::{Ensemble, SplitRule};

use crate::graph::AttributeValue::{Floats, Int, Ints, Texts};
use crate::graph::{GraphBuilder, Value};

/// Adds the ensemble and returns its scores. The true branch of an ONNX node is the right child.
pub fn build_scores(graph: &GraphBuilder, x: Value, ensemble: &Ensemble) -> Value {
    let (mut modes, mut thresholds, mut weights) = (Vec::new(), Vec::new(), Vec::new());
    let (mut nodes, mut targets) = (Vec::<[usize; 6]>::new(), Vec::<[usize; 3]>::new());
    let (outputs, width) = (ensemble.base.len(), ensemble.leaf_width);
    for (index, tree) in ensemble.trees.iter().enumerate() {
        for (node, link) in tree.compute_links().into_iter().enumerate() {
            let (mode, threshold, [column, right, left, missing]) = match tree.get_split(node) {
                Some((column, rule, threshold)) => {
                    let mode = if rule == SplitRule::Equal { "BRANCH_EQ" } else { "BRANCH_GT" };
                    (mode, threshold, [column, link, node + 1, usize::from(rule == SplitRule::AboveOrMissing)])
                }
                None => {
                    for (output, &value) in tree.values[link * width..][..width].iter().enumerate() {
                        if value != 0.0 || output == 0 {
                            targets.push([index, node, (index * width + output) % outputs]);
                            weights.push(value);
                        }
                    }
                    ("LEAF", 0.0, [0; 4])
                }
            };
            modes.push(mode.to_owned());
            thresholds.push(threshold);
            nodes.push([index, node, column, right, left, missing]);
        }
    }
    let of_nodes = |field: usize| Ints(nodes.iter().map(|node| node[field]).collect());
    let of_targets = |field: usize| Ints(targets.iter().map(|target| target[field]).collect());
    let attributes = [
        ("n_targets", Int(outputs as i64)),
        ("base_values", Floats(ensemble.base.clone())),
        ("nodes_treeids", of_nodes(0)),
        ("nodes_nodeids", of_nodes(1)),
        ("nodes_featureids", of_nodes(2)),
        ("nodes_truenodeids", of_nodes(3)),
        ("nodes_falsenodeids", of_nodes(4)),
        ("nodes_missing_value_tracks_true", of_nodes(5)),
        ("nodes_modes", Texts(modes)),
        ("nodes_values", Floats(thresholds)),
        ("target_treeids", of_targets(0)),
        ("target_nodeids", of_targets(1)),
        ("target_ids", of_targets(2)),
        ("target_weights", Floats(weights)),
    ];
    graph.op_with_attributes("TreeEnsembleRegressor", &[x], attributes)
}
