//! Scalar replacement of tuples: each becomes its leaves, wherever it is taken, returned or declared.

use super::declared::Declared;
use super::tree::{Attribute, Block, MAX_OPERATIONS, Operand, Operation, Parsed};
use foldhash::HashMap;

pub(super) const TUPLE: &str = "stablehlo.tuple";
pub(super) const MEMBER: &str = "stablehlo.get_tuple_element";

/// Leaves `module` with no tuple.
pub(super) fn flatten(module: &mut Operation) -> Parsed<()> {
    let mut has_tuple = false;
    module.walk(&mut |operation| {
        let parameters = operation.regions.iter().flat_map(|it| &it.parameters).map(|it| &it.1);
        has_tuple |= operation.types.iter().chain(parameters).any(is_tuple);
        has_tuple |= matches!(&*operation.name, TUPLE | MEMBER);
    });
    if has_tuple { Flattening::default().operation(module) } else { Ok(()) }
}

fn is_tuple(declared: &Declared) -> bool {
    matches!(declared, Declared::Tuple(_))
}

/// What a name stands for.
struct Alias {
    declared: Declared,
    leaves: Vec<Operand>,
}

/// A name is defined before it is used, and hides none that is still in scope. So one table serves all scopes.
#[derive(Default)]
struct Flattening {
    aliases: HashMap<Operand, Alias>,
    /// How many leaves it has named or copied.
    leaf_count: usize,
}

impl Flattening {
    /// The leaves of a new value, under names that no value of a file can have.
    fn define(&mut self, value: Operand, declared: Declared) -> Vec<(String, Declared)> {
        let mut leaves = Vec::new();
        for leaf in declared.leaves() {
            self.leaf_count += 1;
            leaves.push((format!("leaf {}", self.leaf_count), leaf.clone()));
        }
        let names = leaves.iter().map(|(name, _)| (name.clone(), 0)).collect();
        self.aliases.insert(value, Alias { declared, leaves: names });
        leaves
    }

    fn operands(&mut self, operation: &Operation) -> Parsed<Vec<Operand>> {
        let mut leaves = Vec::new();
        for operand in &operation.operands {
            let own =
                self.aliases.get(operand).map_or(std::slice::from_ref(operand), |it| &it.leaves);
            self.leaf_count += own.len();
            if self.leaf_count > 4 * MAX_OPERATIONS {
                return Err(operation.lacking("room for so many members of tuples"));
            }
            leaves.extend_from_slice(own);
        }
        Ok(leaves)
    }

    /// What the result of a `get_tuple_element` stands for.
    fn member(&self, operation: &Operation) -> Option<Alias> {
        let [tuple] = &operation.operands[..] else { return None };
        let Alias { declared: Declared::Tuple(members), leaves } = self.aliases.get(tuple)? else {
            return None;
        };
        let index: usize =
            operation.attribute("index").map(Attribute::words)?.first()?.parse().ok()?;
        let declared = members.get(index)?.clone();
        let start: usize = members[..index].iter().map(|it| it.leaves().len()).sum();
        let leaves = leaves[start..][..declared.leaves().len()].to_vec();
        Some(Alias { declared, leaves })
    }

    /// Notes what a `tuple` or a `get_tuple_element` stands for.
    fn alias(&mut self, operation: &Operation) -> Parsed<()> {
        let ([(name, 1)], [declared]) = (&operation.results[..], &operation.types[..]) else {
            return Err(operation.invalid("it has one result"));
        };
        let alias = match &*operation.name {
            TUPLE => Alias { declared: declared.clone(), leaves: self.operands(operation)? },
            _ => self
                .member(operation)
                .ok_or_else(|| operation.invalid("there is no such member"))?,
        };
        let members = operation.operands.iter().filter_map(|operand| self.aliases.get(operand));
        let is_suited = match &*operation.name {
            TUPLE => members.flat_map(|it| it.declared.leaves()).eq(declared.leaves()),
            _ => alias.declared == *declared,
        };
        if !is_suited || alias.leaves.len() != declared.leaves().len() {
            return Err(operation.invalid(format!("its result is not of the type {declared}")));
        }
        self.aliases.insert((name.clone(), 0), alias);
        Ok(())
    }

    fn operation(&mut self, operation: &mut Operation) -> Parsed<()> {
        operation.operands = self.operands(operation)?;
        for block in &mut operation.regions {
            // What is said of each argument of a function would go to another.
            if block.parameters.iter().any(|(_, declared)| is_tuple(declared)) {
                operation.attributes.retain(|(name, _)| name != "arg_attrs");
                block.parameter_locations.clear();
            }
            self.block(block)?;
        }
        let groups = std::mem::take(&mut operation.results);
        let mut values =
            groups.iter().flat_map(|(name, count)| (0..*count).map(|at| (name.clone(), at)));
        for declared in std::mem::take(&mut operation.types) {
            for (name, leaf) in self.define(values.next().unwrap_or_default(), declared) {
                operation.results.push((name, 1));
                operation.types.push(leaf);
            }
        }
        Ok(())
    }

    fn block(&mut self, block: &mut Block) -> Parsed<()> {
        let parameters = std::mem::take(&mut block.parameters).into_iter();
        block.parameters =
            parameters.flat_map(|(name, declared)| self.define((name, 0), declared)).collect();
        for mut operation in std::mem::take(&mut block.body) {
            if matches!(&*operation.name, TUPLE | MEMBER) {
                self.alias(&operation)?;
            } else {
                self.operation(&mut operation)?;
                block.body.push(operation);
            }
        }
        Ok(())
    }
}
