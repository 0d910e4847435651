//! The names that are in scope in a body, and the operands that use them.

use super::{Globals, list};
use crate::lex::Tokens;
use crate::{Label, Operand, Reg, Special};
use minxla_toolchain::Result;
use std::collections::{HashMap, HashSet};

/// How the special registers start that [`Special`] lacks.
const OTHER_SPECIALS: [&str; 17] = [
    "%aggr_smem",
    "%clock",
    "%cluster",
    "%ctaid",
    "%current_graph",
    "%envreg",
    "%globaltimer",
    "%gridid",
    "%is_explicit",
    "%nclusterid",
    "%nctaid",
    "%nsmid",
    "%ntid",
    "%pm",
    "%reserved_smem",
    "%tid",
    "%total_smem",
];

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Binding {
    Registers {
        first: Reg,
        /// That of `%r<4>` is 4.
        count: Option<u32>,
        /// The elements of each, if they are vectors.
        width: Option<u32>,
    },
    /// One of the kernel's variables, whose own name may be another.
    Variable(String),
}

#[derive(Default)]
pub(super) struct Scope<'a> {
    pub bindings: HashMap<&'a str, Binding>,
    /// The labels that it mentions. Inline assembly defines one name in scope after scope.
    pub labels: HashMap<&'a str, Label>,
    pub defined_labels: HashSet<&'a str>,
    /// The labels of each `.branchtargets`.
    pub branch_tables: HashMap<&'a str, Vec<&'a str>>,
    /// The position of its first statement in the kernel's body.
    pub start: usize,
}

pub(super) struct Names<'a, 'b> {
    pub globals: &'b Globals<'a>,
    /// One for each open brace of the kernel or function that is being read.
    pub scopes: Vec<Scope<'a>>,
    pub label_count: u32,
}

impl<'a> Names<'a, '_> {
    pub fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a body is read only while a brace is open")
    }

    pub fn new_label(&mut self) -> Label {
        self.label_count += 1;
        Label(self.label_count - 1)
    }

    pub fn label(&mut self, name: &'a str) -> Label {
        let next = Label(self.label_count);
        let label = *self.innermost().labels.entry(name).or_insert(next);
        self.label_count += u32::from(label == next);
        label
    }

    /// The register, vector or variable of the body that `name` is.
    pub fn resolve(&self, name: &str) -> Option<Operand> {
        if let Some((vector, element)) = name.split_once('.') {
            let is_named = |names: &&str| element.len() == 1 && names.contains(element);
            let position = ["xr", "yg", "zb", "wa"].iter().position(is_named)?;
            let Operand::Vector(elements) = self.resolve(vector)? else { return None };
            return elements.into_iter().nth(position);
        }
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        self.scopes.iter().rev().find_map(|Scope { bindings, .. }| {
            let (first, number, width) = match (bindings.get(name), bindings.get(stem)) {
                (Some(Binding::Variable(name)), _) => return Some(Operand::Symbol(name.clone())),
                (Some(&Binding::Registers { first, count: None, width }), _) => (first, 0, width),
                (_, Some(&Binding::Registers { first, count: Some(count), width })) => {
                    (first, digits.parse::<u32>().ok().filter(|&number| number < count)?, width)
                }
                _ => return None,
            };
            let register = |offset: u32| Operand::Reg(Reg { index: first.index + offset, ..first });
            Some(match width {
                Some(width) => {
                    Operand::Vector((0..width).map(|at| register(number * width + at)).collect())
                }
                None => register(number),
            })
        })
    }

    pub fn register(&self, tokens: &mut Tokens) -> Result<Reg> {
        tokens.parse("a declared register", |name| match self.resolve(name)? {
            Operand::Reg(reg) => Some(reg),
            _ => None,
        })
    }

    pub fn operand(&self, tokens: &mut Tokens<'a>) -> Result<Operand> {
        if tokens.eat("{") {
            return list(tokens, "}", |tokens| self.scalar(tokens)).map(Operand::Vector);
        }
        if !tokens.eat("[") {
            let operand = self.scalar(tokens)?;
            return Ok(match offset(tokens)? {
                0 => operand,
                offset => Operand::Sum(Box::new(operand), offset),
            });
        }
        let base = Box::new(self.scalar(tokens)?);
        if tokens.eat(",") {
            if !tokens.eat("{") {
                return Err(tokens.unsupported("a texture or a surface"));
            }
            let coordinates = list(tokens, "}", |tokens| self.scalar(tokens))?;
            tokens.expect("]")?;
            return Ok(Operand::Tensor(base, coordinates));
        }
        let offset = offset(tokens)?;
        tokens.expect("]")?;
        Ok(Operand::Address(base, offset))
    }

    fn scalar(&self, tokens: &mut Tokens<'a>) -> Result<Operand> {
        if tokens.eat("!") {
            return self.register(tokens).map(Operand::Not);
        }
        if tokens.sees_number() {
            return tokens.number();
        }
        let name = tokens.name()?;
        let known = self.resolve(name).or(Special::parse(name).map(Operand::Special));
        Ok(match known {
            Some(Operand::Reg(first)) if tokens.eat("|") => {
                Operand::Pair(Some(first), self.register(tokens)?)
            }
            Some(operand) => operand,
            None if name == "_" && tokens.eat("|") => Operand::Pair(None, self.register(tokens)?),
            None if name == "_" => Operand::Sink,
            None if self.globals.variables.contains(name) => Operand::Symbol(name.into()),
            // A selector of bytes or halves, as in `%r1.h0`, and the address of a function.
            None if name.contains('.') || self.globals.functions.contains_key(name) => {
                return Err(tokens.unsupported(name));
            }
            None if OTHER_SPECIALS.iter().any(|it| name.starts_with(it)) => {
                return Err(tokens.unsupported(name));
            }
            None if name.starts_with('%') => {
                return Err(tokens.invalid(format!("`{name}` is no declared or known register")));
            }
            None => Operand::Symbol(name.into()),
        })
    }
}

/// The constant that is added to a name, or 0.
fn offset(tokens: &mut Tokens) -> Result<i64> {
    if matches!(tokens.peek(), "+" | "-") { tokens.integer() } else { Ok(0) }
}
