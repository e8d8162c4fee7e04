//! Feature attributions of rows, and statistics over them.

use flowwarden_models::Covariance;
use serde::Serialize;

use crate::ExplanationMethod;

/// The number of top-ranked columns per row on which two methods are compared.
const TOP_COLUMNS: usize = 5;

/// The unit of an explained output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    /// A probability.
    Probability,
    /// A learner's raw score, before the sigmoid or softmax.
    LogOdds,
}

/// The contribution of each column to the model output of each row.
#[derive(Clone, Debug)]
pub struct Explanations {
    /// The method.
    pub method: ExplanationMethod,
    /// A description of the method, which states whether it is exact.
    pub method_description: String,
    /// A description of the explained output, such as `an attack`.
    pub target_description: String,
    /// The unit of outputs and contributions.
    pub unit: Unit,
    /// The number of columns.
    pub column_count: usize,
    /// For each row, the expected output when no column is known. For LRP, the relevance absorbed by the biases.
    pub base_values: Vec<f32>,
    /// For each row, the model's output. It equals the base value plus the contributions, except for LIME, which
    /// approximates it.
    pub outputs: Vec<f32>,
    /// The contributions, in row-major order.
    pub contributions: Vec<f32>,
    /// The explained class of each row, if it differs between rows.
    pub classes: Vec<usize>,
    /// For LIME, the R² of each row's local linear model.
    pub r_squared: Vec<f32>,
}

/// The indices of `values` in descending order of absolute value.
pub(crate) fn argsort_by_magnitude(values: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].abs().total_cmp(&values[a].abs()));
    order
}

impl Explanations {
    pub(crate) fn empty(
        method: ExplanationMethod,
        method_description: String,
        target_description: String,
        unit: Unit,
        column_count: usize,
    ) -> Self {
        let (base_values, outputs, contributions, classes, r_squared) = Default::default();
        Self {
            method,
            method_description,
            target_description,
            unit,
            column_count,
            base_values,
            outputs,
            contributions,
            classes,
            r_squared,
        }
    }

    pub(crate) fn push(&mut self, base: f32, output: f32, contributions: &[f32]) {
        self.base_values.push(base);
        self.outputs.push(output);
        self.contributions.extend(contributions);
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.outputs.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    /// One row's contributions.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.contributions[row * self.column_count..][..self.column_count]
    }

    /// The columns with a non-zero contribution to `row`, in descending order of absolute contribution.
    pub fn rank_row(&self, row: usize) -> Vec<usize> {
        argsort_by_magnitude(self.row(row)).into_iter().take_while(|&column| self.row(row)[column] != 0.0).collect()
    }

    /// The mean absolute contribution of each column.
    pub fn importance(&self) -> Vec<f32> {
        let mut sums = vec![0.0; self.column_count];
        for row in self.contributions.chunks(self.column_count) {
            sums.iter_mut().zip(row).for_each(|(sum, contribution)| *sum += f64::from(contribution.abs()));
        }
        sums.into_iter().map(|sum| (sum / self.len().max(1) as f64) as f32).collect()
    }

    /// Every column, the most important first.
    pub fn rank_columns(&self) -> Vec<usize> {
        argsort_by_magnitude(&self.importance())
    }
}

/// The agreement between two methods on the same rows.
#[derive(Clone, Debug, Serialize)]
pub struct Agreement {
    /// The two methods.
    pub methods: [ExplanationMethod; 2],
    /// Spearman's correlation of the columns' importance.
    pub rank_correlation: f64,
    /// The mean overlap between the two methods' top five columns of a row.
    #[serde(rename = "top_shared")]
    pub top_overlap: f64,
    /// The fraction of the overlapping columns whose contributions have the same sign.
    #[serde(rename = "same_direction")]
    pub sign_agreement: f64,
}

impl Agreement {
    /// Compares each pair of methods.
    pub fn compare_all(explanations: &[Explanations]) -> Vec<Self> {
        (0..explanations.len())
            .flat_map(|a| explanations[a + 1..].iter().map(move |b| Self::compare(&explanations[a], b)))
            .collect()
    }

    fn compare(a: &Explanations, b: &Explanations) -> Self {
        let (mut top_count, mut overlap, mut same_sign) = (0, 0, 0);
        for row in 0..a.len() {
            let [first, second] =
                [a, b].map(|explanations| explanations.rank_row(row).into_iter().take(TOP_COLUMNS).collect::<Vec<_>>());
            top_count += first.len().max(second.len());
            for &column in first.iter().filter(|column| second.contains(column)) {
                overlap += 1;
                same_sign += usize::from((a.row(row)[column] > 0.0) == (b.row(row)[column] > 0.0));
            }
        }
        let [first, second] = [a, b].map(|explanations| fractional_ranks(&explanations.importance()));
        Self {
            methods: [a.method, b.method],
            rank_correlation: Covariance::from_columns(&[&first, &second])
                .map_or(0.0, |covariance| covariance.correlation(0, 1)),
            top_overlap: overlap as f64 / top_count.max(1) as f64,
            sign_agreement: same_sign as f64 / overlap.max(1) as f64,
        }
    }
}

/// The rank of each value by absolute value. Ties get their mean rank.
fn fractional_ranks(values: &[f32]) -> Vec<f32> {
    let (mut ranks, mut rank) = (vec![0.0; values.len()], 0);
    for tied in argsort_by_magnitude(values).chunk_by(|&a, &b| values[a] == values[b]) {
        tied.iter().for_each(|&index| ranks[index] = rank as f32 + (tied.len() - 1) as f32 / 2.0);
        rank += tied.len();
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    /// SciPy's `spearmanr([4, 3, 0, 0, 1], [1, 5, 0, 2, 3])` is 0.3077935.
    #[test]
    fn agreement_matches_scipy_spearmanr() {
        let explain_row = |contributions: [f32; 5]| {
            let mut explanations =
                Explanations::empty(ExplanationMethod::Shap, String::new(), String::new(), Unit::LogOdds, 5);
            explanations.push(0.0, 0.0, &contributions);
            explanations
        };
        let agreement =
            Agreement::compare(&explain_row([4.0, -3.0, 0.0, 0.0, 1.0]), &explain_row([1.0, 5.0, 0.0, 2.0, 3.0]));
        assert!((agreement.rank_correlation - 0.307_793_5).abs() < 1e-6, "{agreement:?}");
        assert_eq!((agreement.top_overlap, agreement.sign_agreement), (3.0 / 4.0, 2.0 / 3.0));
    }
}
