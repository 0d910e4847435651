//! Reads HLO's text, as XLA dumps it before or after optimisation, into the tree that the other readers fill.
//!
//! Each computation becomes a function, and a fusion a call. Every operation but `bitcast` means the same in
//! any layout, so layouts are only kept for that.

mod attributes;
mod syntax;

use super::declared::Declared;
use super::operations::qualified;
use super::tree::{Attribute, Block, Flaw, Operand, Operation, Parsed};
use super::tuples::{MEMBER, TUPLE};
use attributes::{backend_config, function_name, translate, words};
use foldhash::HashMap;
use std::collections::BTreeMap;
use syntax::{Computation, Instruction, Shape, Use};

/// Whether `text` is HLO. XLA's tests often leave out the line that names the module.
pub(super) fn is_hlo(text: &str) -> bool {
    let starts_hlo =
        |line: &str| ["HloModule ", "ENTRY "].iter().any(|it| line.trim_start().starts_with(it));
    text.lines().any(starts_hlo)
}

/// One operation whose region is the whole file.
pub(super) fn module(text: &str) -> Parsed<Operation> {
    let syntax::Module { attributes, computations } = syntax::module(text)?;
    let last = computations.len().saturating_sub(1);
    let entry = computations.iter().position(|it| it.is_entry).unwrap_or(last);
    let mut body = Vec::new();
    for (position, computation) in computations.iter().enumerate() {
        let name = if position == entry { "main".into() } else { function_name(computation.name) };
        body.push(Operation {
            attributes: vec![("sym_name".into(), Attribute::Word(name))],
            regions: vec![Function::default().read(computation)?],
            ..operation("func.func", computation.at)
        });
    }
    let device_counts = attributes.iter().filter_map(|&(name, count)| match name {
        "num_partitions" => Some(("mhlo.num_partitions".into(), Attribute::Word(count.into()))),
        "replica_count" => Some(("mhlo.num_replicas".into(), Attribute::Word(count.into()))),
        _ => None,
    });
    Ok(Operation {
        attributes: device_counts.collect(),
        regions: vec![Block { body, ..Block::default() }],
        ..operation("builtin.module", 0)
    })
}

fn operation(name: &str, at: usize) -> Operation {
    Operation { name: name.into(), at, ..Operation::default() }
}

fn invalid(at: usize, why: String) -> Flaw {
    Flaw { at, why, is_unsupported: false }
}

/// A computation that is being read.
#[derive(Default)]
struct Function<'a> {
    defined: HashMap<&'a str, &'a Instruction<'a>>,
    body: Vec<Operation>,
}

impl<'a> Function<'a> {
    fn read(mut self, computation: &'a Computation<'a>) -> Parsed<Block> {
        let mut parameters = BTreeMap::new();
        for instruction in &computation.instructions {
            let Instruction { at, name, opcode, .. } = *instruction;
            if opcode == "parameter" {
                let number = instruction.literal.trim().parse::<usize>().ok();
                let parameter = (name.to_owned(), instruction.shape.declared());
                if number.is_none_or(|number| parameters.insert(number, parameter).is_some()) {
                    return Err(invalid(at, "a parameter needs a number of its own".into()));
                }
            } else if opcode.ends_with("-done") {
                self.instruction(&self.started(instruction)?)?;
            } else if opcode.ends_with("-start") || opcode == "async-update" {
                // It is read at its end, by a walk back through its operands, which must have no cycle.
                for operand in &instruction.operands {
                    self.definition(operand.name, at)?;
                }
            } else if opcode == "constant" {
                self.constant(instruction)?;
            } else {
                self.instruction(instruction)?;
            }
            if self.defined.insert(name, instruction).is_some() {
                return Err(invalid(at, format!("`{name}` is defined twice")));
            }
        }
        if !parameters.keys().copied().eq(0..parameters.len()) {
            return Err(invalid(computation.at, "its parameters are not numbered from 0".into()));
        }

        let instructions = &computation.instructions;
        let root = instructions.iter().find(|it| it.is_root).or(instructions.last());
        let root = root.ok_or_else(|| invalid(computation.at, "it has no instruction".into()))?;
        let operands = vec![(root.name.into(), 0)];
        self.body.push(Operation { operands, ..operation("func.return", root.at) });
        Ok(Block {
            parameters: parameters.into_values().collect(),
            body: self.body,
            ..Block::default()
        })
    }

    fn definition(&self, name: &str, at: usize) -> Parsed<&'a Instruction<'a>> {
        self.defined
            .get(name)
            .copied()
            .ok_or_else(|| invalid(at, format!("`{name}` is not defined")))
    }

    /// The instruction that does at once what ends at `done`.
    fn started(&self, done: &'a Instruction<'a>) -> Parsed<Instruction<'a>> {
        let mut start = done;
        while !start.opcode.ends_with("-start") {
            let operand = start.operands.first();
            let operand = operand.ok_or_else(|| invalid(done.at, "nothing starts it".into()))?;
            start = self.definition(operand.name, done.at)?;
        }
        let opcode = start.opcode.trim_end_matches("-start");
        Ok(Instruction { opcode, name: done.name, shape: done.shape.clone(), ..start.clone() })
    }

    /// The value that `used` names, and its shape.
    fn operand(&mut self, used: &Use, at: usize) -> Parsed<(Operand, &'a Shape)> {
        let mut value = (used.name.to_owned(), 0);
        let mut shape = &self.definition(used.name, at)?.shape;
        for &index in &used.members {
            shape = match shape {
                Shape::Tuple(members) if index < members.len() => &members[index],
                _ => return Err(invalid(at, format!("`{}` has no member {index}", used.name))),
            };
            let member = format!("{}#{index}", value.0);
            self.body.push(Operation {
                results: vec![(member.clone(), 1)],
                operands: vec![value],
                attributes: vec![("index".into(), Attribute::Word(index.to_string()))],
                types: vec![shape.declared()],
                ..operation(MEMBER, at)
            });
            value = (member, 0);
        }
        Ok((value, shape))
    }

    /// A constant for each array of `instruction`, and their tuple.
    fn constant(&mut self, instruction: &Instruction) -> Parsed<()> {
        let Instruction { at, name, literal, .. } = *instruction;
        if literal.contains("...") {
            let why = "XLA has left this constant out: dump it with --xla_dump_large_constants";
            return Err(invalid(at, why.into()));
        }
        let mut elements = words(literal);
        // A NaN may have its payload after it.
        elements.dedup_by(|word, before| before.ends_with("nan") && word.starts_with("0x"));

        let declared = instruction.shape.declared();
        let is_tuple = matches!(declared, Declared::Tuple(_));
        let is_splat = !is_tuple && !literal.contains('{');
        let word_count = |leaf: &Declared| match leaf.ty() {
            Some(ty) if !is_splat => ty.len() << usize::from(ty.dtype.is_complex()),
            _ => elements.len(),
        };
        let counts = Vec::from_iter(declared.leaves().into_iter().map(word_count));
        if counts.iter().sum::<usize>() != elements.len() {
            return Err(invalid(at, format!("{} numbers do not fill {declared}", elements.len())));
        }

        let mut elements = elements.into_iter();
        let mut members = Vec::new();
        for (leaf, count) in declared.leaves().into_iter().zip(counts) {
            let member = if is_tuple { format!("{name} {}", members.len()) } else { name.into() };
            let numbers = Attribute::of_numbers(elements.by_ref().take(count));
            self.body.push(Operation {
                results: vec![(member.clone(), 1)],
                attributes: vec![("value".into(), Attribute::Dense(numbers.into(), leaf.clone()))],
                types: vec![leaf.clone()],
                ..operation("stablehlo.constant", at)
            });
            members.push((member, 0));
        }
        if is_tuple {
            self.body.push(Operation {
                results: vec![(name.into(), 1)],
                operands: members,
                types: vec![declared],
                ..operation(TUPLE, at)
            });
        }
        Ok(())
    }

    fn instruction(&mut self, instruction: &Instruction) -> Parsed<()> {
        let Instruction { at, opcode, ref shape, .. } = *instruction;
        let operands = instruction.operands.iter().map(|used| self.operand(used, at));
        let (operands, shapes): (Vec<_>, Vec<_>) = operands.collect::<Parsed<_>>()?;
        let mut own = Operation {
            results: vec![(instruction.name.into(), 1)],
            operands,
            types: vec![shape.declared()],
            ..operation(&name(opcode), at)
        };
        for &(name, text) in &instruction.attributes {
            if name != "backend_config" {
                translate(opcode, name, text, &mut own.attributes);
            } else if opcode == "custom-call" && backend_config(text, &mut own.attributes).is_none()
            {
                return Err(own.invalid("its `backend_config` cannot be read"));
            }
        }

        // The computations that these attributes name, in this order.
        let called = |keys: &[&str]| {
            let value = |key: &&str| instruction.attributes.iter().find(|it| it.0 == *key);
            Vec::from_iter(
                keys.iter().filter_map(value).flat_map(|it| words(it.1)).map(function_name),
            )
        };
        let mut set = |name: &str, value| own.attributes.push((name.into(), value));
        let layout = |shape: &Shape| shape.layout().map(Attribute::of_numbers);
        match opcode {
            "bitcast" => {
                let (Some(from), Some(to)) =
                    (shapes.first().and_then(|it| layout(it)), layout(shape))
                else {
                    return Err(own.lacking("a bitcast of tiled arrays"));
                };
                set("source_layout", from);
                set("result_layout", to);
            }
            "conditional" => {
                let branches =
                    called(&["true_computation", "false_computation", "branch_computations"]);
                conditional(&mut own, branches, shapes.first().map(|it| it.declared()))?;
            }
            "custom-call" => {
                set("result_layout", layout(shape).unwrap_or(Attribute::Opaque));
                set("transpose_a", Attribute::Word("NO_TRANSPOSE".into()));
            }
            "triangular-solve" => set("transpose_a", Attribute::Word("NO_TRANSPOSE".into())),
            "call" => {}
            _ => {
                let bodies = called(&["condition", "body", "select", "scatter", "to_apply"]);
                set("called_computations", Attribute::of_numbers(bodies));
            }
        }
        self.body.push(own);
        Ok(())
    }
}

/// What the tree calls `opcode`.
fn name(opcode: &str) -> String {
    let stem = match opcode {
        "async" | "call" | "fusion" => return "func.call".into(),
        "broadcast" => "broadcast_in_dim".into(),
        "conditional" => "case".into(),
        "custom-call" => return "stablehlo.custom_call".into(),
        "cross-replica-sum" => opcode.into(),
        "dot" => "dot_general".into(),
        "opt-barrier" => "optimization_barrier".into(),
        other => other.replace('-', "_"),
    };
    qualified(&stem).unwrap_or_else(|| format!("hlo.{stem}"))
}

/// HLO gives each branch an operand of its own. Here each is a region that calls its function with that.
fn conditional(own: &mut Operation, branches: Vec<String>, index: Option<Declared>) -> Parsed<()> {
    if own.operands.len() != branches.len() + 1 {
        return Err(own.invalid("it needs an index, and an operand for each branch"));
    }
    if index == Some(Declared::named("i1")) {
        own.name = "stablehlo.if".into();
    }
    let result = "branch result";
    for (branch, operand) in branches.into_iter().zip(own.operands.split_off(1)) {
        let call = Operation {
            results: vec![(result.into(), 1)],
            operands: vec![operand],
            attributes: vec![("callee".into(), Attribute::Word(branch))],
            types: own.types.clone(),
            ..operation("func.call", own.at)
        };
        let end =
            Operation { operands: vec![(result.into(), 0)], ..operation("func.return", own.at) };
        own.regions.push(Block { body: vec![call, end], ..Block::default() });
    }
    Ok(())
}
