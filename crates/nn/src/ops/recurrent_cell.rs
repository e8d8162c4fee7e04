//! The element-wise part of one time step of an LSTM or a GRU, for one row.

use pulp::Simd;

use super::activation::{sigmoid, tanh};

#[derive(Clone, Copy)]
pub(crate) enum Cell {
    /// The gates are input, forget, candidate and output. The memory is the cell state.
    Lstm,
    /// The gates are reset, update and candidate. The memory is the candidate's recurrent term, which only the backward
    /// pass reads.
    Gru,
}

/// One row's state between two steps, or its gradient.
pub(super) struct State<T> {
    pub hidden: T,
    pub memory: T,
}

#[inline(always)]
fn split_gates<const N: usize>(gates: &[f32], units: usize) -> [&[f32]; N] {
    std::array::from_fn(|gate| &gates[gate * units..][..units])
}

#[inline(always)]
fn split_gates_mut<const N: usize>(gates: &mut [f32], units: usize) -> [&mut [f32]; N] {
    let mut chunks = gates.chunks_exact_mut(units);
    std::array::from_fn(|_| chunks.next().expect("the row has N gates"))
}

impl Cell {
    /// Whether the recurrent terms have the gradient of the input's terms, so that [`Self::backpropagate`] omits theirs.
    pub(super) fn has_equal_term_gradients(self) -> bool {
        matches!(self, Self::Lstm)
    }

    /// Takes one step. `gates` holds the input's terms, and receives the activated gates. `recurrent` holds the terms of
    /// the previous hidden state.
    #[inline(always)]
    pub(super) fn step<S: Simd>(
        self,
        simd: S,
        gates: &mut [f32],
        recurrent: &[f32],
        previous: State<&[f32]>,
        next: State<&mut [f32]>,
    ) {
        let units = next.hidden.len();
        let (hidden, memory) = (next.hidden, &mut next.memory[..units]);
        match self {
            Self::Lstm => {
                let [input, forget, candidate, output] = split_gates_mut(gates, units);
                let (terms, previous_memory) = (split_gates::<4>(recurrent, units), &previous.memory[..units]);
                for (gate, terms) in [(&mut *input, terms[0]), (&mut *forget, terms[1]), (&mut *output, terms[3])] {
                    for (gate, term) in gate.iter_mut().zip(terms) {
                        *gate = sigmoid(simd, *gate + term);
                    }
                }
                for (candidate, term) in candidate.iter_mut().zip(terms[2]) {
                    *candidate = tanh(simd, *candidate + term);
                }
                for unit in 0..units {
                    memory[unit] = forget[unit] * previous_memory[unit] + input[unit] * candidate[unit];
                }
                for ((hidden, output), &memory) in hidden.iter_mut().zip(&*output).zip(&*memory) {
                    *hidden = output * tanh(simd, memory);
                }
            }
            Self::Gru => {
                for (gate, term) in gates[..2 * units].iter_mut().zip(recurrent) {
                    *gate = sigmoid(simd, *gate + term);
                }
                let [reset, update, candidate] = split_gates_mut(gates, units);
                memory.copy_from_slice(&recurrent[2 * units..]);
                for ((candidate, reset), term) in candidate.iter_mut().zip(&*reset).zip(&*memory) {
                    *candidate = tanh(simd, *candidate + reset * term);
                }
                for (((hidden, update), candidate), previous) in
                    hidden.iter_mut().zip(&*update).zip(&*candidate).zip(previous.hidden)
                {
                    *hidden = candidate + update * (previous - candidate);
                }
            }
        }
    }

    /// Backpropagates one step. `gates` holds the activated gates, and receives the gradient of the input's terms, as
    /// `recurrent` does that of the recurrent terms. `gradient` becomes that of the previous state, except for its part
    /// through the recurrent terms.
    #[inline(always)]
    pub(super) fn backpropagate<S: Simd>(
        self,
        simd: S,
        gates: &mut [f32],
        recurrent: &mut [f32],
        (previous, memory): (State<&[f32]>, &[f32]),
        gradient: State<&mut [f32]>,
    ) {
        let units = gradient.hidden.len();
        let (hidden_gradient, memory_gradient, memory) =
            (gradient.hidden, &mut gradient.memory[..units], &memory[..units]);
        match self {
            Self::Lstm => {
                let ([input, forget, candidate, output], previous_memory) =
                    (split_gates_mut(gates, units), &previous.memory[..units]);
                for unit in 0..units {
                    let (i, f, g, o) = (input[unit], forget[unit], candidate[unit], output[unit]);
                    let activation = tanh(simd, memory[unit]);
                    let cell_gradient =
                        memory_gradient[unit] + hidden_gradient[unit] * o * (1.0 - activation * activation);
                    input[unit] = cell_gradient * g * i * (1.0 - i);
                    forget[unit] = cell_gradient * previous_memory[unit] * f * (1.0 - f);
                    candidate[unit] = cell_gradient * i * (1.0 - g * g);
                    output[unit] = hidden_gradient[unit] * activation * o * (1.0 - o);
                    (memory_gradient[unit], hidden_gradient[unit]) = (flush_to_zero(cell_gradient * f), 0.0);
                }
            }
            Self::Gru => {
                let ([reset, update, candidate], previous_hidden) =
                    (split_gates_mut(gates, units), &previous.hidden[..units]);
                let candidate_term = &mut recurrent[2 * units..][..units];
                for unit in 0..units {
                    let (r, z, n) = (reset[unit], update[unit], candidate[unit]);
                    let candidate_gradient = hidden_gradient[unit] * (1.0 - z) * (1.0 - n * n);
                    reset[unit] = candidate_gradient * memory[unit] * r * (1.0 - r);
                    update[unit] = hidden_gradient[unit] * (previous_hidden[unit] - n) * z * (1.0 - z);
                    (candidate[unit], candidate_term[unit]) = (candidate_gradient, candidate_gradient * r);
                    hidden_gradient[unit] *= z;
                }
                recurrent[..2 * units].copy_from_slice(&gates[..2 * units]);
            }
        }
    }
}

/// Gradients vanish over a long sequence, and subnormal numbers are 100 times slower on many processors.
#[inline(always)]
pub(super) fn flush_to_zero(gradient: f32) -> f32 {
    if gradient.abs() < 1e-20 { 0.0 } else { gradient }
}
