//! Inlines a call, by reading the function's text again in its place.

use super::body::Body;
use super::names::{Binding, Scope};
use super::{Element, list, ty, vector_width};
use crate::lex::Tokens;
use crate::{Class, Instruction, Modifier, Opcode, Operand, Reg, Space, Statement, Type};
use minxla_toolchain::Result;

const MAX_DEPTH: usize = 64;

/// Passes over what follows a `.func`. If that has a body, returns its name and its text.
pub(super) fn definition<'a>(tokens: &mut Tokens<'a>) -> Result<Option<(&'a str, Tokens<'a>)>> {
    let start = tokens.clone();
    if tokens.eat("(") {
        while !matches!(tokens.next(), ")" | "") {}
    }
    let name = tokens.name()?;
    loop {
        match tokens.next() {
            ";" | "" => return Ok(None),
            "{" => return tokens.skip_block().map(|()| Some((name, start))),
            _ => {}
        }
    }
}

/// Where a function has an argument or a result.
enum Formal {
    /// In the caller's own variable.
    Shared,
    Registers(Operand, Type),
    Variable(String, Type),
}

impl<'a> Body<'a, '_> {
    /// What follows the word `call`.
    pub fn call(&mut self, guard: Option<(Reg, bool)>, line: u32) -> Result<()> {
        let mut results = Vec::new();
        if self.tokens.eat("(") {
            results = list(&mut self.tokens, ")", |tokens| self.names.operand(tokens))?;
            self.tokens.expect(",")?;
        }
        let name = self.tokens.name()?;
        let mut args = Vec::new();
        if self.tokens.eat(",") && self.tokens.eat("(") {
            args = list(&mut self.tokens, ")", |tokens| self.names.operand(tokens))?;
        }
        if self.names.resolve(name).is_some() {
            return Err(self.tokens.unsupported("an indirect call"));
        }
        self.tokens.expect(";")?;

        let Some(text) = self.names.globals.functions.get(name) else {
            // This is how a failed `assert` ends.
            if name != "__assertfail" {
                return Err(self.tokens.unsupported(&format!("a call to the external {name}")));
            }
            self.emit(Instruction { guard, ..Instruction::new(Opcode::Trap, &[], &[], []) }, line);
            return Ok(());
        };
        if self.calls.iter().any(|&(caller, _)| caller == name) {
            return Err(self.tokens.unsupported("recursion"));
        }
        if self.calls.len() == MAX_DEPTH {
            return Err(self.tokens.unsupported("inlining so many calls"));
        }
        self.check_size(0)?;

        let after = self.skip_unless(guard, line);
        let own_scope = Scope { start: self.kernel.body.len(), ..Scope::default() };
        let callers_text = std::mem::replace(&mut self.tokens, text.clone());
        let callers_scopes = std::mem::replace(&mut self.names.scopes, vec![own_scope]);
        self.inline(name, &args, &results, line)?;
        self.tokens = callers_text;
        self.names.scopes = callers_scopes;
        self.kernel.body.push(Statement::Label(after));
        Ok(())
    }

    /// Reads the function `name`, from after its `.func`.
    fn inline(
        &mut self,
        name: &'a str,
        args: &[Operand],
        results: &[Operand],
        line: u32,
    ) -> Result<()> {
        let returned = self.formals(results)?;
        self.tokens.name()?;
        for (formal, arg) in self.formals(args)?.into_iter().zip(args.iter().cloned()) {
            match formal {
                Formal::Shared => {}
                Formal::Registers(own, ty) => self.copy(own, arg, ty, line),
                Formal::Variable(own, ty) => self.access(Opcode::St, ty, [address(own), arg], line),
            }
        }
        while !matches!(self.tokens.next(), "{" | "") {}

        let end = self.names.new_label();
        self.calls.push((name, end));
        self.statements()?;
        self.calls.pop();
        self.kernel.body.push(Statement::Label(end));
        for (formal, result) in returned.into_iter().zip(results.iter().cloned()) {
            match formal {
                Formal::Shared => {}
                Formal::Registers(own, ty) => self.copy(result, own, ty, line),
                Formal::Variable(own, ty) => {
                    self.access(Opcode::Ld, ty, [result, address(own)], line)
                }
            }
        }
        Ok(())
    }

    /// Declares the parameters in the brackets that may come next, one for each of the `actuals`.
    fn formals(&mut self, actuals: &[Operand]) -> Result<Vec<Formal>> {
        let mut formals = Vec::new();
        if self.tokens.eat("(") {
            while !self.tokens.eat(")") {
                formals.push(self.formal(actuals.get(formals.len()))?);
                self.tokens.eat(",");
            }
        }
        if formals.len() != actuals.len() {
            let why = format!("a call passes {} values for {}", actuals.len(), formals.len());
            return Err(self.tokens.invalid(why));
        }
        Ok(formals)
    }

    fn formal(&mut self, actual: Option<&Operand>) -> Result<Formal> {
        if self.tokens.eat(".reg") {
            let (width, ty) = (vector_width(&mut self.tokens), ty(&mut self.tokens)?);
            let name = self.registers((width, ty))?;
            return Ok(Formal::Registers(self.names.resolve(name).unwrap_or(Operand::Sink), ty));
        }
        self.tokens.expect(".param")?;
        let (name, variable) =
            Element::parse(&mut self.tokens, Space::Param)?.variable(&mut self.tokens)?;
        if let Some(Operand::Symbol(own)) = actual.filter(|it| self.is_argument(it)) {
            self.names.innermost().bindings.insert(name, Binding::Variable(own.clone()));
            return Ok(Formal::Shared);
        }
        let ty = variable.ty;
        Ok(Formal::Variable(self.declare(name, variable), ty))
    }

    fn copy(&mut self, to: Operand, from: Operand, ty: Type, line: u32) {
        let width: &[_] = match &to {
            Operand::Vector(elements) if elements.len() == 2 => &[Modifier::V2],
            Operand::Vector(_) => &[Modifier::V4],
            _ => &[],
        };
        let ty = if matches!(ty, Type::F32 | Type::F64) { ty } else { Class::of(ty).ty() };
        match (self.is_argument(&to), self.is_argument(&from), to, from) {
            (true, _, Operand::Symbol(to), from) => {
                self.access(Opcode::St, ty, [address(to), from], line)
            }
            (_, true, to, Operand::Symbol(from)) => {
                self.access(Opcode::Ld, ty, [to, address(from)], line)
            }
            (.., to, from) => {
                self.emit(Instruction::new(Opcode::Mov, width, &[ty], [to, from]), line)
            }
        }
    }

    fn access(&mut self, opcode: Opcode, ty: Type, operands: [Operand; 2], line: u32) {
        self.emit(Instruction::new(opcode, &[Modifier::Local], &[ty], operands), line);
    }
}

fn address(variable: String) -> Operand {
    Operand::Address(Box::new(Operand::Symbol(variable)), 0)
}
