//! Shape inference: computes each layer's shapes and tensors, and rejects invalid lists of layers.

use crate::{Error, Layer, Result, Shape};

const MAX_LAYERS: usize = 256;
/// The limit on units, filters and trees.
const MAX_WIDTH: usize = 65_536;
const MAX_WEIGHTS: usize = 1 << 28;
/// The limit on one row's activations, summed over all layers.
const MAX_ACTIVATIONS: usize = 1 << 24;
/// The limits on the length of an attention layer's sequence, and on a recurrent layer's length times its units.
const MAX_ATTENTION_LENGTH: usize = 4096;
const MAX_RECURRENT_STATES: usize = 1 << 18;

/// A layer's inferred shapes and tensors.
#[derive(Clone, Debug)]
pub(crate) struct LayerPlan {
    /// The number of input values. It is less than the size of `input` if a flat input is padded to an image.
    pub input_len: usize,
    /// The shape that the layer interprets its input as.
    pub input: Shape,
    pub output: Shape,
    /// The name and shape of each of its tensors.
    pub tensors: Vec<(&'static str, Vec<usize>)>,
}

pub(crate) fn plan_layers(input_count: usize, layers: &[Layer]) -> Result<Vec<LayerPlan>> {
    if !(1..=MAX_ACTIVATIONS).contains(&input_count) {
        return Err(Error::InvalidData(format!("a network needs 1 to {MAX_ACTIVATIONS} inputs, not {input_count}")));
    }
    let mut plans: Vec<LayerPlan> = Vec::new();
    let (mut weight_count, mut activation_count) = (0_usize, 0);
    for (index, layer) in layers.iter().enumerate() {
        let make_error = |reason| Error::InvalidLayer { index, kind: layer.kind(), reason };
        let shape = plans.last().map_or(Shape::Flat(input_count), |last| last.output);
        let next =
            validate_layer(layers, index).and_then(|()| plan_layer(layers, &plans, shape)).map_err(make_error)?;
        for (_, shape) in &next.tensors {
            weight_count = weight_count.saturating_add(shape.iter().fold(1, |size, &side| side.saturating_mul(size)));
        }
        activation_count += next.output.size();
        if weight_count > MAX_WEIGHTS || activation_count > MAX_ACTIVATIONS {
            return Err(make_error(format!(
                "with {input_count} inputs the network grows past {MAX_WEIGHTS} weights or {MAX_ACTIVATIONS} values a row; \
                 narrow it, pool earlier or select fewer features"
            )));
        }
        plans.push(next);
    }
    Ok(plans)
}

/// Returns the index of the last `keep` layer named `keep_name` in `earlier_layers`.
pub(crate) fn find_keep_layer(earlier_layers: &[Layer], keep_name: &str) -> Option<usize> {
    earlier_layers.iter().rposition(|layer| matches!(layer, Layer::Keep { name } if name == keep_name))
}

fn require(condition: bool, message: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(message.into()) }
}

fn require_in_range(name: &str, value: usize, max: usize) -> Result<(), String> {
    require((1..=max).contains(&value), &format!("`{name}` must be from 1 to {max}, not {value}"))
}

fn require_fraction(name: &str, value: f32) -> Result<(), String> {
    require((0.0..1.0).contains(&value), &format!("`{name}` must be at least 0 and below 1, not {value}"))
}

/// Validates the constraints that do not depend on the input shape.
fn validate_layer(layers: &[Layer], index: usize) -> Result<(), String> {
    require(index < MAX_LAYERS, &format!("a network has at most {MAX_LAYERS} layers"))?;
    match layers[index] {
        Layer::Dense { units, l2 } => {
            require_in_range("units", units.unwrap_or(1), MAX_WIDTH).and(require_fraction("l2", l2))
        }
        Layer::Conv { filters, kernel, stride, l2 } | Layer::Conv2d { filters, kernel, stride, l2 } => {
            require_in_range("filters", filters, MAX_WIDTH)?;
            require_in_range("kernel", kernel, 64)
                .and(require_in_range("stride", stride, 64))
                .and(require_fraction("l2", l2))
        }
        Layer::Depthwise { kernel, stride } => {
            require_in_range("kernel", kernel, 64).and(require_in_range("stride", stride, 64))
        }
        Layer::BatchNorm { momentum, epsilon } => require_fraction("momentum", momentum)
            .and(require(epsilon > 0.0 && epsilon <= 1.0, "`epsilon` must be in (0, 1]")),
        Layer::LayerNorm { epsilon } => require(epsilon > 0.0 && epsilon <= 1.0, "`epsilon` must be in (0, 1]"),
        Layer::Embed { channels } => require_in_range("channels", channels, MAX_WIDTH),
        Layer::Attention { heads } => require_in_range("heads", heads, MAX_WIDTH),
        Layer::Lstm(recurrence) | Layer::Gru(recurrence) => require_in_range("units", recurrence.units, MAX_WIDTH),
        Layer::LeakyRelu { slope } => require_fraction("slope", slope),
        Layer::MaxPool { size } | Layer::AveragePool { size } => require_in_range("size", size, MAX_WIDTH),
        Layer::Dropout { rate } => require_fraction("rate", rate),
        Layer::Forest { trees, depth, features, classes } => {
            require_in_range("trees", trees, MAX_WIDTH)
                .and(require_in_range("depth", depth, 12))
                .and(require_in_range("classes", classes, MAX_WIDTH))?;
            require(trees << depth <= 1 << 20, "a forest has at most 1048576 leaves")?;
            require(classes > 1, "a forest needs at least two classes")?;
            require(features > 0.0 && features <= 1.0, "`features` must be above 0 and at most 1")?;
            require(index + 1 == layers.len(), "a forest gives the class probabilities, so it must come last")
        }
        _ => Ok(()),
    }
}

/// Plans the layer that follows `plans`, given the output `shape` of the previous layer.
fn plan_layer(layers: &[Layer], plans: &[LayerPlan], shape: Shape) -> Result<LayerPlan, String> {
    let (layer, input_len) = (&layers[plans.len()], shape.size());
    let input = match (layer, shape) {
        (Layer::Dense { .. } | Layer::Forest { .. } | Layer::Embed { .. }, _) => Shape::Flat(input_len),
        (Layer::Lstm(_) | Layer::Gru(_), Shape::Flat(_)) => Shape::Sequence(input_len, 1),
        (Layer::Lstm(_) | Layer::Gru(_), Shape::Image(..))
        | (Layer::Attention { .. }, Shape::Flat(_) | Shape::Image(..)) => {
            return Err("it takes a sequence; put `embed` or `conv` before it".into());
        }
        (Layer::Conv { .. } | Layer::Depthwise { .. }, Shape::Flat(_)) => Shape::Sequence(input_len, 1),
        (Layer::Conv { .. } | Layer::Depthwise { .. }, Shape::Image(..)) => {
            return Err("it takes a sequence but is given an image; use `conv2d`, or `flatten` first".into());
        }
        (Layer::Conv2d { .. }, Shape::Flat(_)) => Shape::Image((input_len - 1).isqrt() + 1, 1),
        (Layer::Conv2d { .. }, Shape::Sequence(..)) => {
            return Err("it takes an image but is given a sequence; use `conv`, or `flatten` first".into());
        }
        _ => shape,
    };
    let channels = input.channels();
    let downsample = |factor: usize, channels| match input {
        Shape::Flat(_) => Err("it takes the output of a convolution but is given a flat vector".to_string()),
        Shape::Sequence(length, _) => Ok(Shape::Sequence(length.div_ceil(factor), channels)),
        Shape::Image(side, _) => Ok(Shape::Image(side.div_ceil(factor), channels)),
    };
    let linear_tensors = |weight: &[usize]| vec![("weight", weight.to_vec()), ("bias", vec![weight[weight.len() - 1]])];
    let find_kept_shape = |name: &str| {
        let keep_index = find_keep_layer(&layers[..plans.len()], name);
        keep_index.map(|index| plans[index].input).ok_or(format!("no earlier `keep` is named {name:?}"))
    };
    let (output, tensors) = match *layer {
        Layer::Dense { units, .. } => {
            let units = units.unwrap_or(input_len);
            (Shape::Flat(units), linear_tensors(&[input_len, units]))
        }
        Layer::Conv { filters, kernel, stride, .. } => {
            (downsample(stride, filters)?, linear_tensors(&[kernel, channels, filters]))
        }
        Layer::Depthwise { kernel, stride } => (downsample(stride, channels)?, linear_tensors(&[kernel, channels])),
        Layer::Conv2d { filters, kernel, stride, .. } => {
            (downsample(stride, filters)?, linear_tensors(&[kernel, kernel, channels, filters]))
        }
        Layer::BatchNorm { .. } => (input, ["scale", "shift", "mean", "variance"].map(|n| (n, vec![channels])).into()),
        Layer::MaxPool { size } | Layer::AveragePool { size } => (downsample(size, channels)?, vec![]),
        Layer::GlobalMaxPool {} | Layer::GlobalAveragePool {} => {
            (downsample(1, channels).and(Ok(Shape::Flat(channels)))?, vec![])
        }
        Layer::Flatten {} => (Shape::Flat(input_len), vec![]),
        Layer::Concat { ref name } => (Shape::Flat(find_kept_shape(name)?.size() + input_len), vec![]),
        Layer::Add { ref name } => {
            let kept = find_kept_shape(name)?;
            require(kept == input, &format!("{name:?} has the shape {kept:?}, but the current values have {input:?}"))?;
            (input, vec![])
        }
        Layer::LayerNorm { .. } => (input, ["scale", "shift"].map(|name| (name, vec![channels])).into()),
        Layer::Embed { channels } => (
            Shape::Sequence(input_len, channels),
            ["weight", "bias"].map(|name| (name, vec![input_len, channels])).into(),
        ),
        Layer::Attention { heads } => {
            require(channels.is_multiple_of(heads), &format!("`heads` must divide the {channels} channels"))?;
            require(
                input.position_count() <= MAX_ATTENTION_LENGTH,
                &format!("its sequence is longer than {MAX_ATTENTION_LENGTH}; pool earlier or select fewer features"),
            )?;
            (input, [linear_tensors(&[channels, 3 * channels]), linear_tensors(&[channels, channels])].concat())
        }
        Layer::Lstm(recurrence) | Layer::Gru(recurrence) => {
            let (length, units) = (input.position_count(), recurrence.units);
            require(
                length * units <= MAX_RECURRENT_STATES,
                &format!("{length} positions times {units} `units` exceed {MAX_RECURRENT_STATES}; pool earlier"),
            )?;
            let gate_width = units * if matches!(layer, Layer::Lstm(_)) { 4 } else { 3 };
            let mut direction = linear_tensors(&[channels, gate_width]);
            direction.extend([("recurrent-weight", vec![units, gate_width]), ("recurrent-bias", vec![gate_width])]);
            let width = units * recurrence.direction_count();
            let output = if recurrence.sequences { Shape::Sequence(length, width) } else { Shape::Flat(width) };
            (output, vec![direction; recurrence.direction_count()].concat())
        }
        Layer::Gelu {} | Layer::Tanh {} | Layer::Sigmoid {} => (input, vec![]),
        Layer::Forest { trees, depth, classes, .. } => {
            let mut tensors = linear_tensors(&[input_len, ((1 << depth) - 1) * trees]);
            tensors.push(("leaves", vec![classes, trees << depth]));
            (Shape::Flat(classes), tensors)
        }
        Layer::Relu {} | Layer::LeakyRelu { .. } | Layer::Dropout { .. } | Layer::Keep { .. } => (input, vec![]),
    };
    Ok(LayerPlan { input_len, input, output, tensors })
}
