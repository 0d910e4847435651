//! Reads PTX text, ours or another compiler's.

use crate::lex::Tokens;
use crate::{Arch, Instruction, Kernel, Label, Modifier, Module, Opcode, Operand, Reg};
use crate::{Space, Special, Statement, Type, Variable};
use minxla_toolchain::{Code, Diagnostic, Result};
use std::collections::{HashMap, HashSet};

/// Bounds what a declaration can make a consumer allocate.
const MAX_REGISTERS: u32 = 1 << 20;

impl Module {
    /// Reads a whole module. A word that minxla does not know is an error.
    pub fn parse(text: &str) -> Result<Self> {
        let tokens = &mut Tokens::new(text);
        let (version, target) = heading(tokens)?;
        while tokens.eat(",") {
            tokens.name()?;
        }
        tokens.expect(".address_size")?;
        tokens.expect("64")?;

        let mut module = Self {
            version,
            target,
            forbids_unrolling: false,
            variables: Vec::new(),
            kernels: Vec::new(),
        };
        loop {
            match tokens.next() {
                "" => return Ok(module),
                ".visible" | ".extern" | ".weak" => {}
                ".file" => tokens.skip_line(),
                ".pragma" => {
                    module.forbids_unrolling |= tokens.eat("\"nounroll\"");
                    tokens.skip_line();
                }
                ".section" => while !matches!(tokens.next(), "}" | "") {},
                ".entry" => {
                    let kernel = header(tokens)?;
                    module.kernels.push(Body::new(tokens, kernel).parse()?);
                }
                directive => module.variables.push(declaration(tokens, directive)?),
            }
        }
    }
}

/// The `.version` and the `.target` with which a module starts.
fn heading(tokens: &mut Tokens) -> Result<((u32, u32), Arch)> {
    tokens.expect(".version")?;
    let version = tokens.parse("a version", |token| {
        let (major, minor) = token.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    })?;
    tokens.expect(".target")?;
    Ok((version, tokens.parse("a target", Arch::parse)?))
}

/// The architecture that a module is written for, whatever follows its `.target`.
pub(crate) fn arch(text: &str) -> Result<Arch> {
    heading(&mut Tokens::new(text)).map(|(_, arch)| arch)
}

/// The kernel called `entry`, without its body, which may hold anything.
pub fn signature(text: &str, entry: &str) -> Result<Kernel> {
    let tokens = &mut Tokens::new(text);
    let mut others = Vec::new();
    while !tokens.peek().is_empty() {
        match (tokens.next(), tokens.peek()) {
            (".entry", name) if name == entry => return header(tokens),
            (".entry", name) => others.push(name),
            _ => {}
        }
    }
    Err(Diagnostic::new(Code::KernelMissing, format!("the PTX has no kernel called `{entry}`"))
        .with_evidence(format!("its kernels are {others:?}")))
}

/// What the `.target` of a module names, if it has one that is known.
pub fn declared_arch(text: &str) -> Option<Arch> {
    let tokens = &mut Tokens::new(text);
    while !tokens.peek().is_empty() {
        if tokens.next() == ".target" {
            return Arch::parse(tokens.next());
        }
    }
    None
}

/// Items with commas between them, up to `close`.
fn list<'a, T>(
    tokens: &mut Tokens<'a>,
    close: &str,
    mut item: impl FnMut(&mut Tokens<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while !tokens.eat(close) {
        if !items.is_empty() {
            tokens.expect(",")?;
        }
        items.push(item(tokens)?);
    }
    Ok(items)
}

fn ty(tokens: &mut Tokens) -> Result<Type> {
    tokens.parse("a type", |token| Type::parse(token.strip_prefix('.')?))
}

fn header(tokens: &mut Tokens) -> Result<Kernel> {
    let mut kernel = Kernel { name: tokens.name()?.into(), ..Kernel::default() };
    if tokens.eat("(") {
        kernel.parameters = list(tokens, ")", |tokens| {
            tokens.expect(".param")?;
            variable(tokens, Space::Param)
        })?;
    }
    loop {
        match tokens.next() {
            "{" => return Ok(kernel),
            ".maxntid" => kernel.max_threads = Some(sizes(tokens)?),
            ".reqntid" => kernel.required_threads = Some(sizes(tokens)?),
            ".minnctapersm" => kernel.min_blocks = Some(tokens.count()?),
            ".maxnreg" => kernel.max_registers = Some(tokens.count()?),
            ".reqnctapercluster" => kernel.required_cluster = Some(sizes(tokens)?),
            ".maxclusterrank" => kernel.max_cluster_blocks = Some(tokens.count()?),
            ".explicitcluster" => kernel.explicit_cluster = true,
            "" => return Err(tokens.invalid("the kernel has no body".into())),
            other => return Err(tokens.unsupported(other)),
        }
    }
}

fn sizes(tokens: &mut Tokens) -> Result<[u32; 3]> {
    let mut sizes = [tokens.count()?, 1, 1];
    for size in &mut sizes[1..] {
        if tokens.eat(",") {
            *size = tokens.count()?;
        }
    }
    Ok(sizes)
}

/// The rest of a statement that starts with `directive` and must declare a variable.
fn declaration(tokens: &mut Tokens, directive: &str) -> Result<Variable> {
    let space = directive.strip_prefix('.').and_then(Space::parse).filter(|&s| s != Space::Param);
    let variable = variable(tokens, space.ok_or_else(|| tokens.unsupported(directive))?)?;
    tokens.expect(";")?;
    Ok(variable)
}

fn variable(tokens: &mut Tokens, space: Space) -> Result<Variable> {
    let align = tokens.eat(".align").then(|| tokens.count()).transpose()?;
    let ty = ty(tokens)?;
    let align = align.unwrap_or(ty.bytes());
    if !align.is_power_of_two() {
        return Err(tokens.invalid(format!("an alignment of {align} is no power of two")));
    }
    // What a pointer parameter points at only informs the optimiser.
    while tokens.peek().starts_with('.') {
        if tokens.next().ends_with(".align") {
            tokens.count()?;
        }
    }
    let name = tokens.name()?.into();
    let mut length = Some(1);
    if tokens.eat("[") {
        length = (tokens.peek() != "]").then(|| tokens.count()).transpose()?;
        tokens.expect("]")?;
    }
    let element = |tokens: &mut Tokens| {
        let number = tokens.number()?;
        number.bits(ty).ok_or_else(|| tokens.invalid(format!("`{number}` is no .{ty}")))
    };
    let initial = match tokens.eat("=") {
        false => Vec::new(),
        true if tokens.eat("{") => list(tokens, "}", element)?,
        true => vec![element(tokens)?],
    };
    if !initial.is_empty() && *length.get_or_insert(initial.len() as u32) < initial.len() as u32 {
        return Err(tokens.invalid(format!("`{name}` has more values than elements")));
    }
    Ok(Variable { name, space, ty, align, length, initial })
}

impl Operand {
    /// The bits of a constant when an instruction takes it as a `ty`.
    pub fn bits(&self, ty: Type) -> Option<u64> {
        match (self, ty) {
            (&Self::Int(value), Type::Pred) => Some((value != 0).into()),
            (&Self::Int(value), _) if !ty.is_float() => {
                Some(value as u64 & u64::MAX >> (64 - ty.bits()))
            }
            (&Self::F32(bits), Type::F32 | Type::B32) => Some(bits.into()),
            (&Self::F64(bits), Type::F64 | Type::B64) => Some(bits),
            (&Self::F32(bits), Type::F64) => Some(f64::from(f32::from_bits(bits)).to_bits()),
            (&Self::F64(bits), Type::F32) => Some((f64::from_bits(bits) as f32).to_bits().into()),
            _ => None,
        }
    }
}

/// The state needed to resolve the names in a kernel's body.
struct Body<'a, 'b> {
    tokens: &'b mut Tokens<'a>,
    kernel: Kernel,
    names: Names<'a>,
}

struct Names<'a> {
    /// One for each open brace.
    scopes: Vec<Scope<'a>>,
    label_count: u32,
}

#[derive(Default)]
struct Scope<'a> {
    /// `%r<4>` is the first register, with a count of 4.
    registers: HashMap<&'a str, (Reg, Option<u32>)>,
    /// The labels that it mentions. Inline assembly defines one name in scope after scope.
    labels: HashMap<&'a str, Label>,
    defined_labels: HashSet<&'a str>,
    /// The position of its first statement in the kernel's body.
    start: usize,
}

impl<'a, 'b> Body<'a, 'b> {
    fn new(tokens: &'b mut Tokens<'a>, kernel: Kernel) -> Self {
        Self { tokens, kernel, names: Names { scopes: vec![Scope::default()], label_count: 0 } }
    }

    fn parse(mut self) -> Result<Kernel> {
        while !self.names.scopes.is_empty() {
            let line = self.tokens.line;
            match self.tokens.next() {
                "" => return Err(self.tokens.invalid("the kernel's body does not end".into())),
                "{" => {
                    let start = self.kernel.body.len();
                    self.names.scopes.push(Scope { start, ..Scope::default() });
                }
                "}" => self.close_scope(),
                ".loc" => self.tokens.skip_line(),
                ".pragma" => while !matches!(self.tokens.next(), ";" | "") {},
                ".reg" => self.registers()?,
                directive if directive.starts_with('.') => {
                    self.kernel.variables.push(declaration(self.tokens, directive)?);
                }
                name if self.tokens.eat(":") => {
                    self.names.innermost().defined_labels.insert(name);
                    self.kernel.body.push(Statement::Label(self.names.label(name)));
                }
                first => {
                    let instruction = self.instruction(first)?;
                    self.kernel.body.push(Statement::Instruction(instruction, line));
                }
            }
        }
        Ok(self.kernel)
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

    fn registers(&mut self) -> Result<()> {
        let ty = ty(self.tokens)?;
        let declared = list(self.tokens, ";", |tokens| {
            let name = tokens.name()?;
            let count = tokens.eat("<").then(|| tokens.count()).transpose()?;
            count.iter().try_for_each(|_| tokens.expect(">"))?;
            let room = MAX_REGISTERS - self.kernel.registers.iter().sum::<u32>();
            if count.unwrap_or(1) > room {
                return Err(tokens.unsupported(&format!("over {MAX_REGISTERS} registers")));
            }
            Ok((name, (self.kernel.declare(ty, count.unwrap_or(1)), count)))
        })?;
        self.names.innermost().registers.extend(declared);
        Ok(())
    }

    fn instruction(&mut self, mut word: &'a str) -> Result<Instruction> {
        let mut guard = None;
        if word == "@" {
            let wanted = !self.tokens.eat("!");
            guard = Some((self.names.expect_register(self.tokens)?, wanted));
            word = self.tokens.next();
        }
        let unknown = || self.tokens.unsupported(word);
        let mut parts = word.split('.');
        let opcode = parts.next().and_then(Opcode::parse).ok_or_else(unknown)?;
        let (mut modifiers, mut types) = (Vec::new(), Vec::new());
        for part in parts {
            match Type::parse(part) {
                Some(ty) => types.push(ty),
                None => modifiers.push(Modifier::parse(part).ok_or_else(unknown)?),
            }
        }
        let operands = list(self.tokens, ";", |tokens| match opcode {
            Opcode::Bra => Ok(Operand::Label(self.names.label(tokens.name()?))),
            _ => self.names.operand(tokens),
        })?;
        Ok(Instruction { guard, opcode, modifiers, types, operands })
    }
}

impl<'a> Names<'a> {
    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a body is read only while a brace is open")
    }

    fn label(&mut self, name: &'a str) -> Label {
        let next = Label(self.label_count);
        let label = *self.innermost().labels.entry(name).or_insert(next);
        self.label_count += u32::from(label == next);
        label
    }

    fn register(&self, name: &str) -> Option<Reg> {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let mut scopes = self.scopes.iter().rev().map(|scope| &scope.registers);
        scopes.find_map(|scope| match (scope.get(name), scope.get(stem)) {
            (Some(&(reg, None)), _) => Some(reg),
            (_, Some(&(first, Some(count)))) => {
                let number = digits.parse::<u32>().ok().filter(|&number| number < count)?;
                Some(Reg { index: first.index + number, ..first })
            }
            _ => None,
        })
    }

    fn expect_register(&self, tokens: &mut Tokens) -> Result<Reg> {
        tokens.parse("a declared register", |name| self.register(name))
    }

    fn operand(&self, tokens: &mut Tokens<'a>) -> Result<Operand> {
        if tokens.eat("{") {
            return list(tokens, "}", |tokens| self.scalar(tokens)).map(Operand::Vector);
        }
        if !tokens.eat("[") {
            return self.scalar(tokens);
        }
        let base = Box::new(self.scalar(tokens)?);
        if tokens.eat(",") {
            tokens.expect("{")?;
            let coordinates = list(tokens, "}", |tokens| self.scalar(tokens))?;
            tokens.expect("]")?;
            return Ok(Operand::Tensor(base, coordinates));
        }
        let offset = if tokens.eat("+") || tokens.peek() == "-" {
            tokens.number()?
        } else {
            Operand::Int(0)
        };
        tokens.expect("]")?;
        match offset {
            Operand::Int(offset) => Ok(Operand::Address(base, offset)),
            _ => Err(tokens.invalid("an offset must be an integer".into())),
        }
    }

    fn scalar(&self, tokens: &mut Tokens<'a>) -> Result<Operand> {
        if tokens.eat("!") {
            return self.expect_register(tokens).map(Operand::Not);
        }
        if tokens.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return tokens.number();
        }
        let name = tokens.name()?;
        let register = self.register(name);
        if (register.is_some() || name == "_") && tokens.eat("|") {
            return Ok(Operand::Pair(register, self.expect_register(tokens)?));
        }
        Ok(match (register, Special::parse(name)) {
            (Some(reg), _) => Operand::Reg(reg),
            (_, Some(special)) => Operand::Special(special),
            _ if name == "_" => Operand::Sink,
            _ if name == "WARP_SZ" => Operand::Int(32),
            _ if name.starts_with('%') => {
                return Err(tokens.invalid(format!("`{name}` is no declared or known register")));
            }
            _ => Operand::Symbol(name.into()),
        })
    }
}
