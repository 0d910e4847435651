//! Reads PTX text, ours or another compiler's.
//!
//! The tree has fewer forms than the text. Calls are inlined, an indirect branch becomes direct ones, a
//! vector register becomes its elements, and the variables of inner scopes become the kernel's own.

mod body;
mod calls;
mod names;
mod switch;

use crate::lex::Tokens;
use crate::{Arch, Kernel, Module, Operand, Space, Type, Variable};
use body::Body;
use minxla_toolchain::{Code, Diagnostic, Result};
use std::collections::{HashMap, HashSet};

/// What any body may name.
#[derive(Default)]
struct Globals<'a> {
    variables: HashSet<String>,
    /// The text of each function that has a body, from after its `.func`.
    functions: HashMap<&'a str, Tokens<'a>>,
}

impl Module {
    /// Reads a whole module. A word that minxla does not know is an error.
    pub fn parse(text: &str) -> Result<Self> {
        let tokens = &mut Tokens::new(text);
        let (version, target) = heading(tokens)?;
        while tokens.eat(",") {
            tokens.name()?;
        }
        if !tokens.eat(".address_size") || tokens.eat("32") {
            return Err(tokens.unsupported("a module without .address_size 64"));
        }
        tokens.expect("64")?;

        let mut module = Self {
            version,
            target,
            forbids_unrolling: false,
            variables: Vec::new(),
            kernels: Vec::new(),
        };
        let mut globals = Globals::default();
        // A kernel may call a function that comes after it, so bodies are read last.
        let mut entries = Vec::new();
        loop {
            match tokens.next() {
                "" => break,
                ".visible" | ".extern" | ".weak" | ".common" => {}
                ".file" => tokens.skip_line(),
                ".pragma" => {
                    module.forbids_unrolling |= tokens.eat("\"nounroll\"");
                    tokens.skip_line();
                }
                ".section" => while !matches!(tokens.next(), "}" | "") {},
                ".entry" => {
                    if let Some(kernel) = header(tokens)? {
                        entries.push((kernel, tokens.clone()));
                        tokens.skip_block()?;
                    }
                }
                ".func" => globals.functions.extend(calls::definition(tokens)?),
                ".param" => return Err(tokens.unsupported(".param")),
                directive => {
                    let declared = declaration(tokens, directive)?;
                    module.variables.extend(declared.into_iter().map(|(_, variable)| variable));
                }
            }
        }
        globals.variables.extend(module.variables.iter().map(|variable| variable.name.clone()));
        for (kernel, tokens) in entries {
            module.kernels.push(Body::new(&globals, tokens, kernel).parse()?);
        }
        Ok(module)
    }
}

/// The `.version` and the `.target` with which a module starts.
fn heading(tokens: &mut Tokens) -> Result<((u32, u32), Arch)> {
    tokens.expect(".version")?;
    let version = tokens.parse("a version", |token| {
        let (major, minor) = token.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    })?;
    if tokens.next() != ".target" {
        return Err(tokens.invalid("expected `.target` after the version".into()));
    }
    let target = tokens.peek();
    let arch = tokens.parse("a target", Arch::parse).map_err(|invalid| {
        if target.starts_with("sm_") || target.starts_with("compute_") {
            tokens.unsupported(target)
        } else {
            invalid
        }
    });
    Ok((version, arch?))
}

/// The architecture that a module is written for, whatever follows its `.target`.
pub fn declared_arch(text: &str) -> Result<Arch> {
    heading(&mut Tokens::new(text)).map(|(_, arch)| arch)
}

/// The kernel called `entry`, without its body, which may hold anything.
pub fn signature(text: &str, entry: &str) -> Result<Kernel> {
    let tokens = &mut Tokens::new(text);
    let mut others = Vec::new();
    while !tokens.peek().is_empty() {
        match (tokens.next(), tokens.peek()) {
            (".entry", name) if name == entry => {
                if let Some(kernel) = header(tokens)? {
                    return Ok(kernel);
                }
            }
            (".entry", name) => others.push(name),
            _ => {}
        }
    }
    Err(Diagnostic::new(Code::KernelMissing, format!("the PTX has no kernel called `{entry}`"))
        .with_evidence(format!("its kernels are {others:?}")))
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

/// A kernel up to its opening brace. There is none if it is only declared.
fn header(tokens: &mut Tokens) -> Result<Option<Kernel>> {
    let mut kernel = Kernel { name: tokens.name()?.into(), ..Kernel::default() };
    if tokens.eat("(") {
        kernel.parameters = list(tokens, ")", |tokens| {
            tokens.expect(".param")?;
            let element = Element::parse(tokens, Space::Param)?;
            element.variable(tokens).map(|(_, variable)| variable)
        })?;
    }
    loop {
        match tokens.next() {
            "{" => return Ok(Some(kernel)),
            ";" => return Ok(None),
            ".pragma" => while !matches!(tokens.next(), ";" | "") {},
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

/// How many elements a `.v2` or a `.v4` says there are, if one comes next.
fn vector_width(tokens: &mut Tokens) -> Option<u32> {
    [(".v2", 2), (".v4", 4)].into_iter().find_map(|(word, width)| tokens.eat(word).then_some(width))
}

/// The rest of a statement that starts with `directive` and must declare variables, each with its name.
fn declaration<'a>(tokens: &mut Tokens<'a>, directive: &str) -> Result<Vec<(&'a str, Variable)>> {
    let space = directive.strip_prefix('.').and_then(Space::parse);
    let element = Element::parse(tokens, space.ok_or_else(|| tokens.unsupported(directive))?)?;
    list(tokens, ";", |tokens| element.variable(tokens))
}

/// What a declaration says before its names.
#[derive(Clone, Copy)]
struct Element {
    space: Space,
    ty: Type,
    /// It is more than 1 for a vector.
    width: u32,
    align: u32,
}

impl Element {
    fn parse(tokens: &mut Tokens, space: Space) -> Result<Self> {
        let align = tokens.eat(".align").then(|| tokens.count()).transpose()?;
        let width = vector_width(tokens).unwrap_or(1);
        let ty = ty(tokens)?;
        let align = align.unwrap_or(width * ty.bytes());
        if !align.is_power_of_two() {
            return Err(tokens.invalid(format!("an alignment of {align} is no power of two")));
        }
        // What a pointer parameter points at only informs the optimiser.
        while tokens.peek().starts_with('.') {
            if tokens.next() == ".align" {
                tokens.count()?;
            }
        }
        Ok(Self { space, ty, width, align })
    }

    /// A name, its lengths and its initial values.
    fn variable<'a>(self, tokens: &mut Tokens<'a>) -> Result<(&'a str, Variable)> {
        let Self { space, ty, width, align } = self;
        let name = tokens.name()?;
        let mut length = Some(width);
        while tokens.eat("[") {
            let count = (tokens.peek() != "]").then(|| tokens.integer()).transpose()?;
            tokens.expect("]")?;
            length = match length.zip(count) {
                Some((length, count)) => {
                    let product = u32::try_from(count).ok().and_then(|it| it.checked_mul(length));
                    Some(product.ok_or_else(|| tokens.unsupported("so long an array"))?)
                }
                None => None,
            };
        }
        let mut initial = Vec::new();
        if tokens.eat("=") {
            let is_nested = initial_values(tokens, ty, &mut initial)?;
            let count = initial.len() as u32;
            if count > *length.get_or_insert(count) {
                return Err(tokens.invalid(format!("`{name}` has more values than elements")));
            }
            if is_nested && length != Some(count) {
                return Err(tokens.unsupported("an initialiser with short rows"));
            }
        }
        Ok((name, Variable { name: name.into(), space, ty, align, length, initial }))
    }
}

/// Reads one value, or a list of them. Returns whether that has lists within it.
fn initial_values(tokens: &mut Tokens, ty: Type, values: &mut Vec<u64>) -> Result<bool> {
    let mut depth = 0usize;
    let mut is_nested = false;
    loop {
        while tokens.eat("{") {
            depth += 1;
            is_nested |= depth > 1;
        }
        if tokens.peek() != "}" {
            if !tokens.sees_number() {
                return Err(tokens.unsupported("an address as an initial value"));
            }
            let number = tokens.number()?;
            values.push(
                number
                    .bits(ty)
                    .ok_or_else(|| tokens.unsupported(&format!("{number} as a .{ty}")))?,
            );
        }
        while depth > 0 && tokens.eat("}") {
            depth -= 1;
        }
        if depth == 0 {
            return Ok(is_nested);
        }
        tokens.expect(",")?;
    }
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
