//! Recurrent layers, trained by backpropagation through time.
//!
//! Each direction stores its values time-major in its own order of steps, so that one matrix product computes the
//! input's terms of several steps, and one per step the recurrent terms of all rows.

use std::ops::Range;

use super::linear::{Linear, LinearInit};
use super::recurrent_cell::{Cell, State, flush_to_zero};
use super::{BackwardPass, ForwardPass, Op};
use crate::kernel::{AlignedBuffer, Gemm, LeftOperand, dispatch};
use crate::optimizer::Parameter;
use crate::{Recurrence, Shape, Tensor};

/// The steps whose input terms are computed together have about this many rows, and stay in the L2 cache.
const ROWS_PER_STEP_GROUP: usize = 128;

pub(crate) struct Recurrent {
    cell: Cell,
    dimensions: Dimensions,
    /// The input weights and the recurrent weights of each direction.
    directions: Vec<[Linear; 2]>,
    /// The buffers of the backward pass: the gradients of the recurrent terms, of the state, and of a product's input.
    gradients: [AlignedBuffer; 3],
    /// The transposed input weights, which are in use together with the recurrent ones.
    input_scratch: [AlignedBuffer; 3],
}

#[derive(Clone, Copy)]
struct Dimensions {
    recurrence: Recurrence,
    length: usize,
    channels: usize,
    /// The units times the number of gates.
    gate_width: usize,
}

/// One direction's values of a forward pass. The states have one more step than the others: the initial zeros.
struct History<'a> {
    inputs: &'a mut [f32],
    gates: &'a mut [f32],
    hidden: &'a mut [f32],
    memory: &'a mut [f32],
}

impl Dimensions {
    fn get_history(self, buffer: &mut AlignedBuffer, row_count: usize) -> History<'_> {
        let [input_len, gate_len] = [self.channels, self.gate_width].map(|width| self.length * row_count * width);
        let state_len = (self.length + 1) * row_count * self.recurrence.units;
        let (gates, rest) = buffer.resize(gate_len + 2 * state_len + input_len).split_at_mut(gate_len);
        let (hidden, rest) = rest.split_at_mut(state_len);
        let (memory, inputs) = rest.split_at_mut(state_len);
        History { inputs, gates, hidden, memory }
    }

    /// The rows of the time-major values in the group of steps that begins at `step`, if one does.
    fn get_step_group(self, step: usize, row_count: usize) -> Option<Range<usize>> {
        let group_len = ROWS_PER_STEP_GROUP.div_ceil(row_count);
        step.is_multiple_of(group_len).then(|| step * row_count..self.length.min(step + group_len) * row_count)
    }

    /// The index of the position of `row` that `direction` reads at `step`, among all positions of the batch.
    fn get_position(self, direction: usize, step: usize, row: usize) -> usize {
        row * self.length + if direction == 0 { step } else { self.length - 1 - step }
    }

    /// The offset in the output of the state of `row` after `step`, if the output includes it.
    fn get_output_offset(self, direction: usize, step: usize, row: usize) -> Option<usize> {
        let position = if self.recurrence.sequences { self.get_position(direction, step, row) } else { row };
        (self.recurrence.sequences || step + 1 == self.length)
            .then(|| (position * self.recurrence.direction_count() + direction) * self.recurrence.units)
    }
}

impl Recurrent {
    pub fn new(cell: Cell, recurrence: Recurrence, input: Shape, tensors: &[&Tensor]) -> Self {
        let (length, channels, gate_width) = (input.position_count(), input.channels(), tensors[1].values.len());
        let make_direction = |tensors: &[&Tensor]| {
            [0, 2].map(|first| Linear::packed(LinearInit::from_tensors(&tensors[first..]), false))
        };
        Self {
            cell,
            dimensions: Dimensions { recurrence, length, channels, gate_width },
            directions: tensors.chunks(4).map(make_direction).collect(),
            gradients: Default::default(),
            input_scratch: Default::default(),
        }
    }
}

impl Op for Recurrent {
    fn forward(&self, ForwardPass { x, y, row_count, saved, scratch, .. }: ForwardPass) {
        let dimensions @ Dimensions { recurrence: Recurrence { units, .. }, length, channels, gate_width } =
            self.dimensions;
        let step_len = row_count * units;
        for (direction, [input_weights, recurrent_weights]) in self.directions.iter().enumerate() {
            let History { inputs, gates, hidden, memory } = dimensions.get_history(&mut saved[direction], row_count);
            for (index, input) in inputs.chunks_exact_mut(channels).enumerate() {
                let position = dimensions.get_position(direction, index / row_count, index % row_count);
                input.copy_from_slice(&x[position * channels..][..channels]);
            }
            hidden[..step_len].fill(0.0);
            memory[..step_len].fill(0.0);
            let terms = scratch[0].resize(row_count * gate_width);
            for step in 0..length {
                if let Some(rows) = dimensions.get_step_group(step, row_count) {
                    input_weights
                        .forward_gemm(LeftOperand::row_major(&inputs[rows.start * channels..], channels))
                        .write_to(&mut gates[rows.start * gate_width..rows.end * gate_width]);
                }
                let (previous_hidden, hidden) = hidden[step * step_len..].split_at_mut(step_len);
                let (previous_memory, memory) = memory[step * step_len..].split_at_mut(step_len);
                recurrent_weights.forward_gemm(LeftOperand::row_major(previous_hidden, units)).write_to(terms);
                let rows = gates[step * row_count * gate_width..]
                    .chunks_exact_mut(gate_width)
                    .zip(terms.chunks_exact(gate_width));
                dispatch!(|simd| for (row, (gates, terms)) in rows.enumerate() {
                    let range = row * units..(row + 1) * units;
                    let previous =
                        State { hidden: &previous_hidden[range.clone()], memory: &previous_memory[range.clone()] };
                    let next = State { hidden: &mut hidden[range.clone()], memory: &mut memory[range.clone()] };
                    self.cell.step(simd, gates, terms, previous, next);
                    if let Some(offset) = dimensions.get_output_offset(direction, step, row) {
                        y[offset..][..units].copy_from_slice(&hidden[range]);
                    }
                });
            }
        }
    }

    fn backward(&mut self, BackwardPass { dy, mut dx, row_count, update, saved, scratch, .. }: BackwardPass) {
        let dimensions @ Dimensions { recurrence: Recurrence { units, .. }, length, channels, gate_width } =
            self.dimensions;
        let (cell, step_len, [term_gradients, state_gradients, product]) =
            (self.cell, row_count * units, &mut self.gradients);
        if let Some(dx) = &mut dx {
            dx.fill(0.0);
        }
        for (direction, [input_weights, recurrent_weights]) in self.directions.iter_mut().enumerate() {
            let History { inputs, gates, hidden, memory } = dimensions.get_history(&mut saved[direction], row_count);
            let shares_gradients = cell.has_equal_term_gradients();
            let term_gradients =
                term_gradients.resize(if shares_gradients { row_count * gate_width } else { gates.len() });
            let input_product =
                input_weights.backward_gemm(LeftOperand::row_major(&[], gate_width), 1, &mut self.input_scratch);
            state_gradients.resize(2 * step_len).fill(0.0);
            let (hidden_gradients, memory_gradients) = state_gradients.split_at_mut(step_len);
            let transposed_product =
                recurrent_weights.backward_gemm(LeftOperand::row_major(&[], gate_width), 1, scratch);
            for step in (0..length).rev() {
                let step_range = step * row_count * gate_width..(step + 1) * row_count * gate_width;
                let rows = gates[step_range.clone()].chunks_exact_mut(gate_width);
                let first_term = if shares_gradients { 0 } else { step_range.start };
                let rows = rows.zip(term_gradients[first_term..].chunks_exact_mut(gate_width));
                dispatch!(|simd| for (row, (gates, term_gradients)) in rows.enumerate() {
                    let (range, start) = (row * units..(row + 1) * units, step * step_len + row * units);
                    let gradient =
                        State { hidden: &mut hidden_gradients[range.clone()], memory: &mut memory_gradients[range] };
                    if let Some(offset) = dimensions.get_output_offset(direction, step, row) {
                        for (gradient, dy) in gradient.hidden.iter_mut().zip(&dy[offset..]) {
                            *gradient += dy;
                        }
                    }
                    let previous = State { hidden: &hidden[start..], memory: &memory[start..] };
                    cell.backpropagate(simd, gates, term_gradients, (previous, &memory[start + step_len..]), gradient);
                });
                let left = LeftOperand::row_major(
                    &(if shares_gradients { &*gates } else { &*term_gradients })[step_range],
                    gate_width,
                );
                Gemm { left, ..transposed_product }.write_to(product.resize(step_len));
                for (gradient, term) in hidden_gradients.iter_mut().zip(&**product) {
                    *gradient = flush_to_zero(*gradient + term);
                }
                if let (Some(dx), Some(rows)) = (&mut dx, dimensions.get_step_group(step, row_count)) {
                    let left = LeftOperand::row_major(&gates[rows.start * gate_width..], gate_width);
                    Gemm { left, ..input_product }.write_to(product.resize(rows.len() * channels));
                    for (index, gradients) in rows.zip(product.chunks_exact(channels)) {
                        let position = dimensions.get_position(direction, index / row_count, index % row_count);
                        for (dx, gradient) in dx[position * channels..].iter_mut().zip(gradients) {
                            *dx += gradient;
                        }
                    }
                }
            }
            input_weights.update_parameters(LeftOperand::row_major(inputs, channels), gates, update, &mut scratch[0]);
            let previous_states = LeftOperand::row_major(&hidden[..length * step_len], units);
            let term_gradients = if shares_gradients { gates } else { term_gradients };
            recurrent_weights.update_parameters(previous_states, term_gradients, update, &mut scratch[0]);
        }
    }

    fn parameters(&mut self) -> Vec<&mut Parameter> {
        self.directions.iter_mut().flatten().flat_map(Linear::parameters).collect()
    }
}
