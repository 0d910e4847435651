//! The statements of a kernel, and of the functions that it calls.

use super::names::{Binding, Names, Scope};
use super::{Globals, declaration, list, ty, vector_width};
use crate::lex::Tokens;
use crate::{
    Instruction, Kernel, Label, Modifier, Opcode, Operand, Reg, Space, Statement, Type, Variable,
};
use minxla_toolchain::Result;
use std::collections::{HashMap, HashSet};

/// Bounds what a declaration can make a consumer allocate.
const MAX_REGISTERS: u32 = 1 << 20;
/// Calls that double at each level would never end.
const MAX_STATEMENTS: usize = 1 << 21;

/// A kernel that is being read.
pub(super) struct Body<'a, 'b> {
    pub tokens: Tokens<'a>,
    pub kernel: Kernel,
    pub names: Names<'a, 'b>,
    /// The functions that are being inlined, each with the label that its `ret` goes to.
    pub calls: Vec<(&'a str, Label)>,
    /// The variable that the declaration at each position has made. There is no recursion, so all the
    /// copies of a function share theirs.
    declared: HashMap<(usize, &'a str), String>,
    /// The names of the kernel's variables and parameters.
    taken: HashSet<String>,
    /// The `.param` variables of calls, which lie in local memory.
    pub arguments: HashSet<String>,
}

impl<'a, 'b> Body<'a, 'b> {
    pub fn new(globals: &'b Globals<'a>, tokens: Tokens<'a>, kernel: Kernel) -> Self {
        Self {
            tokens,
            taken: kernel.parameters.iter().map(|it| it.name.clone()).collect(),
            kernel,
            names: Names { globals, scopes: vec![Scope::default()], label_count: 0 },
            calls: Vec::new(),
            declared: HashMap::new(),
            arguments: HashSet::new(),
        }
    }

    pub fn parse(mut self) -> Result<Kernel> {
        self.statements().map(|()| self.kernel)
    }

    /// Reads up to the brace that closes the outermost scope.
    pub fn statements(&mut self) -> Result<()> {
        while !self.names.scopes.is_empty() {
            let line = self.tokens.line;
            match self.tokens.next() {
                "" => return Err(self.tokens.invalid("a body does not end".into())),
                "{" => {
                    let start = self.kernel.body.len();
                    self.names.scopes.push(Scope { start, ..Scope::default() });
                }
                "}" => self.close_scope(),
                ".loc" => self.tokens.skip_line(),
                ".pragma" => while !matches!(self.tokens.next(), ";" | "") {},
                ".reg" => {
                    let kind = (vector_width(&mut self.tokens), ty(&mut self.tokens)?);
                    while self.registers(kind).map(|_| self.tokens.eat(","))? {}
                    self.tokens.expect(";")?;
                }
                directive if directive.starts_with('.') => {
                    for (name, variable) in declaration(&mut self.tokens, directive)? {
                        self.declare(name, variable);
                    }
                }
                name if self.tokens.eat(":") => {
                    if self.tokens.eat(".branchtargets") {
                        self.branch_targets(name)?;
                        continue;
                    }
                    self.names.innermost().defined_labels.insert(name);
                    self.kernel.body.push(Statement::Label(self.names.label(name)));
                }
                first => self.instruction(first, line)?,
            }
        }
        Ok(())
    }

    /// Hands the labels that the innermost scope uses but does not define to the scope around it.
    fn close_scope(&mut self) {
        let Some(inner) = self.names.scopes.pop() else { return };
        let Some(outer) = self.names.scopes.last_mut() else { return };
        let mut renamed = HashMap::new();
        for (name, label) in inner.labels {
            if !inner.defined_labels.contains(name) {
                renamed.insert(label, *outer.labels.entry(name).or_insert(label));
            }
        }
        for statement in &mut self.kernel.body[inner.start..] {
            if let Statement::Instruction(instruction, _) = statement
                && let [Operand::Label(label)] = &mut instruction.operands[..]
                && let Some(&outer_label) = renamed.get(label)
            {
                *label = outer_label;
            }
        }
    }

    /// Declares the name that comes next, as registers or vectors of them, and returns it.
    pub fn registers(&mut self, (width, ty): (Option<u32>, Type)) -> Result<&'a str> {
        let name = self.tokens.name()?;
        let mut count = None;
        if self.tokens.eat("<") {
            count = Some(self.tokens.count()?);
            self.tokens.expect(">")?;
        }
        let total = count.unwrap_or(1).saturating_mul(width.unwrap_or(1));
        if total > MAX_REGISTERS - self.kernel.registers.iter().sum::<u32>() {
            return Err(self.tokens.unsupported(&format!("over {MAX_REGISTERS} registers")));
        }
        let first = self.kernel.declare(ty, total);
        self.names.innermost().bindings.insert(name, Binding::Registers { first, count, width });
        Ok(name)
    }

    /// Makes `variable` one of the kernel's, under a name that nothing else has. Returns that name.
    pub fn declare(&mut self, name: &'a str, mut variable: Variable) -> String {
        let own = self.declared.entry((self.tokens.position(), name)).or_insert_with(|| {
            while self.names.globals.variables.contains(&variable.name)
                || !self.taken.insert(variable.name.clone())
            {
                variable.name += &format!("${}", self.taken.len());
            }
            if variable.space == Space::Param {
                variable.space = Space::Local;
                self.arguments.insert(variable.name.clone());
            }
            let own = variable.name.clone();
            self.kernel.variables.push(variable);
            own
        });
        self.names.innermost().bindings.insert(name, Binding::Variable(own.clone()));
        own.clone()
    }

    fn instruction(&mut self, mut word: &'a str, line: u32) -> Result<()> {
        let mut guard = None;
        if word == "@" {
            let wanted = !self.tokens.eat("!");
            guard = Some((self.names.register(&mut self.tokens)?, wanted));
            word = self.tokens.next();
        }
        if matches!(word, "call" | "call.uni") {
            return self.call(guard, line);
        }
        if matches!(word, "brx.idx" | "brx.idx.uni") {
            return self.indirect_branch(guard, line);
        }
        let mut parts = Vec::from_iter(word.split('.'));
        while self.tokens.peek().starts_with('.') {
            parts.push(&self.tokens.next()[1..]);
        }
        let unknown = || self.tokens.unsupported(&parts.join("."));
        let opcode = Opcode::parse(parts[0]).ok_or_else(unknown)?;
        let (mut modifiers, mut types) = (Vec::new(), Vec::new());
        for &part in &parts[1..] {
            match Type::parse(part) {
                Some(ty) => types.push(ty),
                // Which kind of parameter it is follows from its address.
                None if matches!(part, "param::entry" | "param::func") => {
                    modifiers.push(Modifier::Param)
                }
                None => modifiers.push(Modifier::parse(part).ok_or_else(unknown)?),
            }
        }
        let operands = list(&mut self.tokens, ";", |tokens| match opcode {
            Opcode::Bra => Ok(Operand::Label(self.names.label(tokens.name()?))),
            _ => self.names.operand(tokens),
        })?;

        let mut instruction = Instruction { guard, opcode, modifiers, types, operands };
        if let (Opcode::Ret, Some(&(_, end))) = (opcode, self.calls.last()) {
            instruction = Instruction {
                guard,
                ..Instruction::new(Opcode::Bra, &[], &[], [Operand::Label(end)])
            };
        }
        if instruction.operands.iter().any(|operand| self.is_argument(operand)) {
            for modifier in instruction.modifiers.iter_mut().filter(|it| **it == Modifier::Param) {
                *modifier = Modifier::Local;
            }
        }
        self.emit(instruction, line);
        Ok(())
    }

    pub fn emit(&mut self, instruction: Instruction, line: u32) {
        self.kernel.body.push(Statement::Instruction(instruction, line));
    }

    /// A label that the caller is to place, and that threads go to at once if `guard` fails in them.
    pub fn skip_unless(&mut self, guard: Option<(Reg, bool)>, line: u32) -> Label {
        let after = self.names.new_label();
        if let Some((predicate, wanted)) = guard {
            let skip = Instruction::new(Opcode::Bra, &[], &[], [Operand::Label(after)]);
            self.emit(Instruction { guard: Some((predicate, !wanted)), ..skip }, line);
        }
        after
    }

    /// Fails if the kernel has no room for this many `more` statements.
    pub fn check_size(&self, more: usize) -> Result<()> {
        if self.kernel.body.len() + more > MAX_STATEMENTS {
            return Err(self.tokens.unsupported("so many inlined calls or indirect branches"));
        }
        Ok(())
    }

    /// Whether `operand` names one of [`Self::arguments`].
    pub fn is_argument(&self, operand: &Operand) -> bool {
        match operand {
            Operand::Symbol(name) => self.arguments.contains(name),
            Operand::Address(base, _) => self.is_argument(base),
            _ => false,
        }
    }
}
