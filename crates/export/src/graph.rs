//! Building an ONNX graph, one operator at a time.

use std::cell::RefCell;

use bytemuck::Pod;

use crate::proto::{self, Attribute, Dimension, Node, Shape, Tensor, TensorType, Type, ValueInfo};

/// The domain of ONNX's operators for trees and categories.
pub const ML_DOMAIN: &str = "ai.onnx.ml";

/// A tensor in the graph.
#[derive(Clone, Copy)]
pub struct Value(usize);

/// The value of an operator's attribute.
pub enum AttributeValue {
    Float(f32),
    Int(i64),
    Text(&'static str),
    Floats(Vec<f32>),
    Ints(Vec<usize>),
    Texts(Vec<String>),
}

#[derive(Default)]
pub struct GraphBuilder {
    graph: RefCell<proto::Graph>,
    names: RefCell<Vec<String>>,
}

fn make_attribute((name, value): (&str, AttributeValue)) -> Attribute {
    let template = Attribute { name: name.into(), ..Attribute::default() };
    match value {
        AttributeValue::Float(value) => Attribute { kind: 1, f: Some(value), ..template },
        AttributeValue::Int(value) => Attribute { kind: 2, i: Some(value), ..template },
        AttributeValue::Text(value) => Attribute { kind: 3, s: Some(value.into()), ..template },
        AttributeValue::Floats(floats) => Attribute { kind: 6, floats, ..template },
        AttributeValue::Ints(ints) => Attribute { kind: 7, ints: to_i64(&ints), ..template },
        AttributeValue::Texts(strings) => Attribute { kind: 8, strings, ..template },
    }
}

fn to_i64(numbers: &[usize]) -> Vec<i64> {
    numbers.iter().map(|&number| number as i64).collect()
}

/// Describes a tensor with a dynamic batch dimension followed by `shape`.
fn make_value_info(name: &str, elem_type: i32, shape: &[usize]) -> ValueInfo {
    let rows = Dimension { dim_value: None, dim_param: Some("rows".into()) };
    let dimensions = to_i64(shape).into_iter().map(|size| Dimension { dim_value: Some(size), dim_param: None });
    let shape = Shape { dim: [rows].into_iter().chain(dimensions).collect() };
    ValueInfo { name: name.into(), kind: Type { tensor_type: TensorType { elem_type, shape } } }
}

impl GraphBuilder {
    fn new_value(&self, name: Option<&str>) -> (Value, String) {
        let mut names = self.names.borrow_mut();
        let name = name.map_or_else(|| format!("/flowwarden/{}", names.len()), str::to_owned);
        names.push(name.clone());
        (Value(names.len() - 1), name)
    }

    /// Adds an input of one column.
    pub fn add_input(&self, name: &str, element_type: i32) -> Value {
        self.graph.borrow_mut().input.push(make_value_info(name, element_type, &[1]));
        self.new_value(Some(name)).0
    }

    pub fn add_output(&self, name: &str, value: Value, element_type: i32, shape: &[usize]) {
        self.add_node(Some(name), "Identity", &[value], Vec::new());
        self.graph.borrow_mut().output.push(make_value_info(name, element_type, shape));
    }

    pub fn op(&self, op_type: &str, inputs: &[Value]) -> Value {
        self.add_node(None, op_type, inputs, Vec::new())
    }

    pub fn op_with_attributes<const N: usize>(
        &self,
        op_type: &str,
        inputs: &[Value],
        attributes: [(&str, AttributeValue); N],
    ) -> Value {
        self.add_node(None, op_type, inputs, attributes.map(make_attribute).into())
    }

    fn add_node(&self, name: Option<&str>, op_type: &str, inputs: &[Value], attribute: Vec<Attribute>) -> Value {
        let (value, output) = self.new_value(name);
        let input = inputs.iter().map(|input| self.names.borrow()[input.0].clone()).collect();
        let domain = if matches!(op_type, "LabelEncoder" | "TreeEnsembleRegressor") { ML_DOMAIN } else { "" }.into();
        self.graph.borrow_mut().node.push(Node { input, output, op_type: op_type.into(), attribute, domain });
        value
    }

    fn add_initializer(&self, shape: &[usize], tensor: Tensor) -> Value {
        let (value, name) = self.new_value(None);
        self.graph.borrow_mut().initializer.push(Tensor { name, dims: to_i64(shape), ..tensor });
        value
    }

    pub fn tensor<T: Pod>(&self, data_type: i32, shape: &[usize], values: &[T]) -> Value {
        self.add_initializer(
            shape,
            Tensor { data_type, raw_data: bytemuck::cast_slice(values).into(), ..Tensor::default() },
        )
    }

    pub fn string_tensor(&self, string_data: Vec<String>) -> Value {
        self.add_initializer(
            &[string_data.len()],
            Tensor { data_type: proto::STRING, string_data, ..Tensor::default() },
        )
    }

    pub fn float_tensor(&self, shape: &[usize], values: &[f32]) -> Value {
        self.tensor(proto::FLOAT, shape, values)
    }

    pub fn scalar(&self, value: f32) -> Value {
        self.float_tensor(&[], &[value])
    }

    /// A constant with one float per column.
    pub fn float_vector(&self, values: impl IntoIterator<Item = f32>) -> Value {
        let values: Vec<f32> = values.into_iter().collect();
        self.float_tensor(&[values.len()], &values)
    }

    /// A constant with one boolean per column.
    pub fn bool_vector(&self, values: impl IntoIterator<Item = bool>) -> Value {
        let values: Vec<u8> = values.into_iter().map(u8::from).collect();
        self.tensor(proto::BOOL, &[values.len()], &values)
    }

    pub fn index_vector(&self, values: &[usize]) -> Value {
        self.tensor(proto::INT64, &[values.len()], &to_i64(values))
    }

    pub fn cast(&self, x: Value, to: i32) -> Value {
        self.op_with_attributes("Cast", &[x], [("to", AttributeValue::Int(to.into()))])
    }

    pub fn gather_columns(&self, x: Value, columns: impl IntoIterator<Item = usize>) -> Value {
        self.op_with_attributes(
            "Gather",
            &[x, self.index_vector(&columns.into_iter().collect::<Vec<_>>())],
            [("axis", AttributeValue::Int(1))],
        )
    }

    pub fn concat_columns(&self, parts: &[Value]) -> Value {
        self.op_with_attributes("Concat", parts, [("axis", AttributeValue::Int(1))])
    }

    /// Reshapes each row of `x` to `shape`.
    pub fn reshape(&self, x: Value, shape: &[usize]) -> Value {
        self.op("Reshape", &[x, self.index_vector(&[&[0], shape].concat())])
    }

    pub fn transpose(&self, x: Value, order: &[usize]) -> Value {
        self.op_with_attributes("Transpose", &[x], [("perm", AttributeValue::Ints(order.into()))])
    }

    pub fn finish(self, name: &str) -> proto::Graph {
        proto::Graph { name: name.into(), ..self.graph.into_inner() }
    }
}
