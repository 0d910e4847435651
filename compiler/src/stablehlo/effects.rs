//! Makes the order of effects a matter of data, as [`HostCall`] wants it.
//!
//! In StableHLO an operation with an effect runs even if nothing uses it. Here it is given a token to
//! take and the next to return, as is each call, loop and branch that it is within. The last token
//! becomes a further result of `main`. Effects then keep the order in which they are written, which
//! leaves nothing for StableHLO's own tokens to do.

use super::declared::Declared;
use super::operations::host::{CALLBACK, HAS_TOKEN};
use super::tree::{Attribute, Block, Operation};
use crate::ops::HostCall;
use foldhash::HashSet;

/// Threads a token through `module`. Returns whether its `main` has any effect, and so a further result.
pub(super) fn thread_tokens(module: &mut Operation) -> bool {
    let mut threading = Threading { functions: HashSet::default(), tokens: 0 };
    // Each round finds the callers of the functions that the round before found.
    loop {
        let mut found = HashSet::default();
        module.walk(&mut |operation| {
            if operation.name == "func.func" && threading.has_effect(operation) {
                found.insert(operation.symbol("sym_name").to_owned());
            }
        });
        if found.len() == threading.functions.len() {
            break;
        }
        threading.functions = found;
    }
    let main = module.main().map(|main| main.symbol("sym_name").to_owned());
    let Some(main) = main.filter(|name| threading.functions.contains(name)) else { return false };
    threading.functions_within(module, &main);
    true
}

struct Threading {
    /// Those that have effects.
    functions: HashSet<String>,
    tokens: usize,
}

impl Threading {
    fn is_effect(&self, operation: &Operation) -> bool {
        match &*operation.name {
            "func.call" => self.functions.contains(operation.symbol("callee")),
            "stablehlo.composite" => self.functions.contains(operation.symbol("decomposition")),
            _ => operation.meaning() == CALLBACK && operation.symbol("has_side_effect") == "true",
        }
    }

    fn has_effect(&self, operation: &Operation) -> bool {
        let mut has_effect = false;
        operation.walk(&mut |inner| has_effect |= self.is_effect(inner));
        has_effect
    }

    /// A name that no value of a file can have.
    fn new_token(&mut self) -> String {
        self.tokens += 1;
        format!("token {}", self.tokens)
    }

    fn functions_within(&mut self, operation: &mut Operation, main: &str) {
        let name = operation.symbol("sym_name").to_owned();
        for block in &mut operation.regions {
            if operation.name != "func.func" {
                block.body.iter_mut().for_each(|inner| self.functions_within(inner, main));
            } else if name == main {
                let token = self.new_token();
                self.block(block, token.clone());
                block.body.insert(0, first_token(token, operation.at));
            } else if self.functions.contains(&name) {
                self.block_with_parameter(block);
            }
        }
    }

    fn block_with_parameter(&mut self, block: &mut Block) {
        let token = self.new_token();
        block.parameters.push((token.clone(), Declared::Array(HostCall::token())));
        self.block(block, token);
    }

    fn block(&mut self, block: &mut Block, mut token: String) {
        for operation in &mut block.body {
            if operation.is_terminator() {
                operation.operands.push((token.clone(), 0));
            }
            if !self.has_effect(operation) {
                continue;
            }
            if self.is_effect(operation) || operation.name == "stablehlo.while" {
                operation.operands.push((token, 0));
                operation.attributes.push((HAS_TOKEN.into(), Attribute::Word("true".into())));
                operation.regions.iter_mut().for_each(|region| self.block_with_parameter(region));
            } else {
                // A branch takes nothing, and uses what is around it.
                operation.regions.iter_mut().for_each(|region| self.block(region, token.clone()));
            }
            token = self.new_token();
            operation.results.push((token.clone(), 1));
            operation.types.push(Declared::Array(HostCall::token()));
        }
    }
}

fn first_token(name: String, at: usize) -> Operation {
    let zero =
        Attribute::Dense(Box::new(Attribute::Word("0".into())), Declared::Array(HostCall::token()));
    Operation {
        name: "stablehlo.constant".into(),
        at,
        results: vec![(name, 1)],
        attributes: vec![("value".into(), zero)],
        types: vec![Declared::Array(HostCall::token())],
        ..Operation::default()
    }
}
