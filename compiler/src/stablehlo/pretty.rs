//! Reads the pretty forms of operations, giving each attribute the name that the generic form has.
//!
//! Nearly all are operands and `name = value` pairs in some order, and then a colon and types. So
//! one loop reads them, and operations that minxla lacks too, which can then be reported together.

use super::declared::Declared;
use super::scanner::Parser;
use super::tree::{Attribute, Block, Operation, Parsed};

/// The operation, the pretty name, and the generic one. A value with no name has the empty one.
const NAMES: &[(&str, &str, &str)] = &[
    ("arith.constant", "", "value"),
    ("chlo.constant", "", "value"),
    ("func.call", "", "callee"),
    ("sdy.constant", "", "value"),
    ("stablehlo.broadcast", "sizes", "broadcast_sizes"),
    ("stablehlo.broadcast_in_dim", "dims", "broadcast_dimensions"),
    ("stablehlo.compare", "", "comparison_direction"),
    ("stablehlo.composite", "", "name"),
    ("stablehlo.concatenate", "dim", "dimension"),
    ("stablehlo.constant", "", "value"),
    ("stablehlo.convolution", "dim_numbers", "dimension_numbers"),
    ("stablehlo.convolution", "stride", "window_strides"),
    ("stablehlo.convolution", "pad", "padding"),
    ("stablehlo.convolution", "lhs_dilate", "lhs_dilation"),
    ("stablehlo.convolution", "rhs_dilate", "rhs_dilation"),
    ("stablehlo.convolution", "reverse", "window_reversal"),
    ("stablehlo.custom_call", "", "call_target_name"),
    ("stablehlo.dot", "precision", "precision_config"),
    ("stablehlo.dot_general", "precision", "precision_config"),
    ("stablehlo.dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"),
    ("stablehlo.dynamic_iota", "dim", "iota_dimension"),
    ("stablehlo.dynamic_slice", "sizes", "slice_sizes"),
    ("stablehlo.einsum", "config", "einsum_config"),
    ("stablehlo.fft", "length", "fft_length"),
    ("stablehlo.fft", "type", "fft_type"),
    ("stablehlo.get_dimension_size", "dim", "dimension"),
    ("stablehlo.get_tuple_element", "", "index"),
    ("stablehlo.iota", "dim", "iota_dimension"),
    ("stablehlo.pad", "low", "edge_padding_low"),
    ("stablehlo.pad", "high", "edge_padding_high"),
    ("stablehlo.pad", "interior", "interior_padding"),
    ("stablehlo.reverse", "dims", "dimensions"),
    ("stablehlo.rng", "distribution", "rng_distribution"),
    ("stablehlo.rng_bit_generator", "algorithm", "rng_algorithm"),
    ("stablehlo.transpose", "dims", "permutation"),
    ("stablehlo.unary_einsum", "config", "einsum_config"),
];

impl Parser<'_> {
    /// Such as `@mesh = <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>`.
    fn mesh(&mut self, operation: &mut Operation) -> Parsed<()> {
        let name = Attribute::Word(self.word()?.into());
        ["=", "<"].iter().try_for_each(|token| self.expect(token))?;
        // The oldest form has only axes, and no brackets around them.
        let axes = if self.takes("[") { self.until("]", Self::field)? } else { Vec::new() };
        self.takes(",");
        operation.attributes = self.until(">", Self::field)?;
        operation
            .attributes
            .extend([("sym_name".into(), name), ("axes".into(), Attribute::Record(axes))]);
        self.dictionary().map(drop)
    }

    /// What follows the name of `operation`.
    pub fn pretty(&mut self, operation: &mut Operation) -> Parsed<()> {
        if !operation.name.contains('.') {
            let dialect = if operation.name == "module" { "builtin" } else { "func" };
            operation.name = format!("{dialect}.{}", operation.name);
        }
        if matches!(&*operation.name, "builtin.module" | "func.func") {
            return self.definition(operation);
        }
        // Only this has neither operands nor types.
        if operation.name == "sdy.mesh" {
            return self.mesh(operation);
        }
        if operation.name == "stablehlo.while" {
            return self.looping(operation);
        }
        if operation.name.starts_with("sdy.") && !operation.name.ends_with(".constant") {
            return self.sharding(operation);
        }
        let mut pieces = Vec::new();
        while !self.takes(":") && !self.sees("}") && !self.sees("loc(") {
            self.piece(operation, &mut pieces)?;
            if let Some((_, Attribute::Dense(_, declared))) =
                pieces.last().filter(|it| it.0.is_empty())
            {
                operation.types = vec![declared.clone()];
                break;
            }
        }
        pieces.into_iter().for_each(|(name, value)| add(operation, &name, value));
        if operation.types.is_empty() && !self.sees("}") && !self.sees("loc(") {
            self.result_types(operation)?;
        }
        // The type that this names is its operand's.
        if operation.name == "tensor.dim" {
            operation.types = vec![Declared::named("index")];
        }
        // Here each array stands beside its start, and each parameter beside its partner.
        if operation.name == "stablehlo.reduce" {
            operation.operands = unzipped(&operation.operands);
        }
        if self.takes("reducer") {
            let mut pairs = Vec::new();
            while self.takes("(") {
                pairs.extend(self.until(")", Self::parameter)?);
            }
            operation.regions.push(self.region(unzipped(&pairs))?);
        }
        Ok(())
    }

    /// Whether the braces that come next hold operations, and not attributes.
    fn sees_block(&mut self) -> bool {
        self.rest()
            .strip_prefix('{')
            .is_some_and(|inside| inside.trim_start().starts_with(['^', '%']))
    }

    fn piece(
        &mut self,
        operation: &mut Operation,
        pieces: &mut Vec<(String, Attribute)>,
    ) -> Parsed<()> {
        if self.sees("%") {
            operation.operands.push(self.operand()?);
        } else if self.sees_block() {
            operation.regions.push(self.region(Vec::new())?);
        } else if self.sees("{") {
            pieces.extend(self.dictionary()?);
        } else if operation.name == "stablehlo.dot_general" && self.takes("algorithm") {
            ["=", "<"].iter().try_for_each(|token| self.expect(token))?;
            pieces.push(("algorithm".into(), Attribute::Record(self.until(">", Self::field)?)));
        } else if self.takes("applies") {
            pieces.push(("applies".into(), self.attribute()?));
        } else if ![",", "(", ")", "=", "init:", "inits", "across", "attributes"]
            .iter()
            .any(|filler| self.takes(filler))
        {
            pieces.push(match self.attribute()? {
                Attribute::Word(name) if self.takes("=") => (name, self.attribute()?),
                value => (String::new(), value),
            });
        }
        Ok(())
    }

    /// With no arrow, the types of the results come last.
    fn result_types(&mut self, operation: &mut Operation) -> Parsed<()> {
        let mut types = self.declarations()?;
        while self.takes(",") {
            types.extend(self.declarations()?);
        }
        let count =
            operation.results.iter().fold(0, |sum: usize, group| sum.saturating_add(group.1));
        let is_cast = self.takes("to ");
        operation.types = match is_cast || self.takes("->") {
            true => self.declarations()?,
            false => types.split_off(types.len().saturating_sub(count)),
        };
        Ok(())
    }

    fn looping(&mut self, operation: &mut Operation) -> Parsed<()> {
        self.expect("(")?;
        let carried = self.until(")", |this| {
            let name = this.word()?.to_owned();
            this.expect("=").and_then(|()| Ok((name, this.operand()?)))
        })?;
        if self.takes(":") {
            self.result_types(operation)?;
        }
        if self.takes("attributes") {
            self.dictionary()?;
        }
        let names: Vec<_>;
        (names, operation.operands) = carried.into_iter().unzip();
        for label in ["cond", "do"] {
            self.expect(label)?;
            let parameters = names.iter().cloned().zip(operation.types.iter().cloned()).collect();
            operation.regions.push(self.region(parameters)?);
        }
        Ok(())
    }

    /// One of Shardy's operations. Of all that stands before its types, only operands and a body matter.
    fn sharding(&mut self, operation: &mut Operation) -> Parsed<()> {
        let has_body = operation.name.ends_with("_computation");
        if has_body {
            if self.sees("<") {
                self.bracketed()?;
            }
            self.expect("(")?;
            operation.operands = self.until(")", Self::operand)?;
        }
        while !self.takes(":") {
            if self.sees("}") || self.sees("loc(") {
                return Ok(());
            } else if self.sees("%") {
                operation.operands.push(self.operand()?);
            } else if has_body && self.takes("(") {
                let parameters = self.until(")", Self::parameter)?;
                operation.regions.push(self.region(parameters)?);
            } else if self.rest().starts_with(['<', '[', '{']) {
                self.bracketed()?;
            } else if !self.takes("=") && !self.takes(",") {
                self.word()?;
            }
        }
        self.result_types(operation)
    }

    /// A module or a function.
    fn definition(&mut self, operation: &mut Operation) -> Parsed<()> {
        let _visibility = ["public", "private"].iter().any(|word| self.takes(word));
        if self.sees("@") {
            operation.attributes.push(("sym_name".into(), self.attribute()?));
        }
        let parameters = if self.takes("(") {
            self.until(")", Self::parameter_with_attributes)?
        } else {
            Vec::new()
        };
        let parameter_locations = parameters.iter().map(|it| it.location).collect();
        let split = parameters.into_iter().map(|it| ((it.name, it.declared), it.attributes));
        let (parameters, attributes) = split.unzip();
        operation.attributes.push(("arg_attrs".into(), Attribute::List(attributes)));
        if self.takes("->") {
            let results = self.declarations_with_attributes()?;
            let attributes = results.into_iter().map(|(_, attributes)| attributes).collect();
            operation.attributes.push(("res_attrs".into(), Attribute::List(attributes)));
        }
        if self.takes("attributes") {
            operation.attributes.extend(self.dictionary()?);
        }
        let body = self.region(parameters)?;
        operation.regions.push(Block { parameter_locations, ..body });
        Ok(())
    }
}

/// The first of each pair, and then the second of each.
fn unzipped<T: Clone>(pairs: &[T]) -> Vec<T> {
    (0..2).flat_map(|side| pairs.iter().skip(side).step_by(2)).cloned().collect()
}

fn add(operation: &mut Operation, name: &str, value: Attribute) {
    let column = |at: usize| {
        let entry = |range: &Attribute| {
            range.items().get(at).cloned().unwrap_or(Attribute::Word("1".into()))
        };
        Attribute::List(value.items().iter().map(entry).collect())
    };
    let generic = match (&*operation.name, name, &value) {
        ("stablehlo.convolution", "window", Attribute::Record(fields)) => {
            return fields.iter().for_each(|(name, value)| add(operation, name, value.clone()));
        }
        ("stablehlo.reduce_precision", "format", Attribute::Word(format)) => {
            let bits =
                format.trim_start_matches('e').split('m').map(|it| Attribute::Word(it.into()));
            return operation.attributes.extend(
                ["exponent_bits", "mantissa_bits"].map(String::from).into_iter().zip(bits),
            );
        }
        ("stablehlo.slice", "", _) => {
            let names = ["start_indices", "limit_indices", "strides"];
            return operation
                .attributes
                .extend(names.iter().enumerate().map(|(at, name)| (name.to_string(), column(at))));
        }
        ("stablehlo.dot_general", "batching_dims" | "contracting_dims", _) => {
            let names =
                ["lhs", "rhs"].map(|side| format!("{side}_{}", name.replace("dims", "dimensions")));
            return operation
                .attributes
                .extend(names.into_iter().zip(value.items().iter().cloned()));
        }
        ("stablehlo.compare", "", _) if operation.attribute("comparison_direction").is_some() => {
            "compare_type"
        }
        (own, ..) => {
            NAMES.iter().find(|row| (row.0, row.1) == (own, name)).map_or(name, |row| row.2)
        }
    };
    operation.attributes.push((generic.into(), value));
}
