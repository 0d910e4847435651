//! The grammar of HLO's text. The values of attributes are left as text, since each has a syntax of its own.

use crate::DType;
use crate::stablehlo::declared::Declared;
use crate::stablehlo::scanner::Parser;
use crate::stablehlo::tree::Parsed;

/// A type, and how it lies in memory.
#[derive(Clone)]
pub(super) enum Shape {
    Array {
        declared: Declared,
        /// Its axes, innermost first. A tiled array has none.
        layout: Option<Vec<usize>>,
    },
    Tuple(Vec<Shape>),
}

pub(super) type Attributes<'a> = Vec<(&'a str, &'a str)>;

/// A name, and the path to a member if it is written as `%name#1`.
#[derive(Clone)]
pub(super) struct Use<'a> {
    pub name: &'a str,
    pub members: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Instruction<'a> {
    pub at: usize,
    pub is_root: bool,
    pub name: &'a str,
    pub shape: Shape,
    pub opcode: &'a str,
    pub operands: Vec<Use<'a>>,
    /// What a constant or a parameter has in place of operands.
    pub literal: &'a str,
    pub attributes: Attributes<'a>,
}

pub(super) struct Computation<'a> {
    pub at: usize,
    pub is_entry: bool,
    pub name: &'a str,
    pub instructions: Vec<Instruction<'a>>,
}

pub(super) struct Module<'a> {
    pub attributes: Attributes<'a>,
    pub computations: Vec<Computation<'a>>,
}

/// The numbered tables that a dump has for its tracebacks.
const TABLES: [&str; 4] = ["FileNames", "FunctionNames", "FileLocations", "StackFrames"];

impl Shape {
    pub fn declared(&self) -> Declared {
        match self {
            Self::Array { declared, .. } => declared.clone(),
            Self::Tuple(members) => Declared::Tuple(members.iter().map(Self::declared).collect()),
        }
    }

    /// The layout of its first array.
    pub fn layout(&self) -> Option<&[usize]> {
        match self {
            Self::Array { layout, .. } => layout.as_deref(),
            Self::Tuple(members) => members.first()?.layout(),
        }
    }
}

/// What MLIR calls HLO's element type `name`.
pub(super) fn element_name(name: &str) -> String {
    match (name, name.split_at_checked(1)) {
        ("pred", _) => "i1".into(),
        ("c64", _) => "complex<f32>".into(),
        ("c128", _) => "complex<f64>".into(),
        (_, Some(("s", bits))) => format!("i{bits}"),
        (_, Some(("u", bits))) => format!("ui{bits}"),
        _ => {
            let mut known = DType::ALL.iter().map(|dtype| dtype.mlir_name());
            known.find(|it| it.eq_ignore_ascii_case(name)).unwrap_or(name).into()
        }
    }
}

pub(super) fn module(text: &str) -> Parsed<Module<'_>> {
    let mut parser = Parser::new(text);
    let mut attributes = Vec::new();
    if parser.takes("HloModule") {
        parser.identifier()?;
        parser.takes(":");
        attributes = parser.attributes()?;
    }
    let mut computations = Vec::new();
    while !parser.rest().is_empty() {
        if TABLES.iter().any(|title| parser.takes(title)) {
            while parser.rest().starts_with(|c: char| c.is_ascii_digit()) {
                parser.identifier()?;
                parser.raw_value()?;
            }
        } else {
            computations.push(parser.computation()?);
        }
    }
    Ok(Module { attributes, computations })
}

fn is_in_identifier(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

impl<'a> Parser<'a> {
    /// A name without its `%`, or a number.
    fn identifier(&mut self) -> Parsed<&'a str> {
        self.takes("%");
        let name = self.rest().split(|c| !is_in_identifier(c)).next().unwrap_or_default();
        self.at += name.len();
        if name.is_empty() { self.fail("a name") } else { Ok(name) }
    }

    fn number(&mut self) -> Parsed<usize> {
        self.identifier()?.parse().or_else(|_| self.fail("a number before this"))
    }

    fn takes_keyword(&mut self, keyword: &str) -> bool {
        let after = self.rest().strip_prefix(keyword);
        after.is_some_and(|it| !it.starts_with(is_in_identifier)) && self.takes(keyword)
    }

    /// The text up to a space or a comma that is in no bracket and no string.
    fn raw_value(&mut self) -> Parsed<&'a str> {
        self.rest();
        let start = self.at;
        let mut depth = 0usize;
        while let Some(c) = self.text[self.at..].chars().next() {
            match c {
                '"' => {
                    self.word()?;
                    continue;
                }
                '(' | '[' | '{' => depth += 1,
                ')' | ']' | '}' if depth > 0 => depth -= 1,
                ')' | ']' | '}' => break,
                _ if depth == 0 && (c == ',' || c.is_whitespace()) => break,
                _ => {}
            }
            self.at += c.len_utf8();
        }
        match depth {
            0 if self.at > start => Ok(&self.text[start..self.at]),
            0 => self.fail("a value"),
            _ => self.fail("a closing bracket"),
        }
    }

    fn attributes(&mut self) -> Parsed<Attributes<'a>> {
        let mut attributes = Vec::new();
        while self.takes(",") {
            let name = self.identifier()?;
            self.expect("=")?;
            attributes.push((name, self.raw_value()?));
        }
        Ok(attributes)
    }

    fn shape(&mut self) -> Parsed<Shape> {
        if self.takes("(") {
            return self.until(")", Self::shape).map(Shape::Tuple);
        }
        self.rest();
        let start = self.at;
        let element = self.identifier()?;
        self.expect("[")?;
        let mut is_bounded = false;
        let sizes = self.until("]", |this| {
            is_bounded |= this.takes("<=");
            if this.takes("?") { Ok(None) } else { this.number().map(Some) }
        })?;
        let mut layout = Some(Vec::from_iter((0..sizes.len()).rev()));
        let declared = match element {
            "token" => Declared::token(),
            _ if is_bounded => Declared::Lacking(self.text[start..self.at].into()),
            _ => Declared::array(&element_name(element), sizes),
        };

        // The body of a computation also starts with a brace, but not with a number.
        let inside = self.rest().strip_prefix('{').map(str::trim_start);
        if inside.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit() || ":}".contains(c)))
        {
            let inside = self.bracketed()?;
            let (axes, options) = inside.split_once(':').unwrap_or((inside, ""));
            let axes = axes.split_terminator(',').map(|axis| axis.trim().parse().ok());
            layout = if options.contains("T(") { None } else { axes.collect() };
        }
        Ok(Shape::Array { declared, layout })
    }

    /// A name, which may have its shape before it.
    fn used(&mut self) -> Parsed<Use<'a>> {
        if self.sees("(") || self.rest().trim_start_matches(is_in_identifier).starts_with('[') {
            self.shape()?;
        }
        let name = self.identifier()?;
        let mut members = Vec::new();
        while self.takes("#") {
            members.push(self.number()?);
        }
        Ok(Use { name, members })
    }

    fn instruction(&mut self) -> Parsed<Instruction<'a>> {
        let is_root = self.takes_keyword("ROOT");
        let name = self.identifier()?;
        self.expect("=")?;
        let shape = self.shape()?;
        self.rest();
        let at = self.at;
        let opcode = self.identifier()?;
        let mut operands = Vec::new();
        let mut literal = "";
        if matches!(opcode, "constant" | "parameter") && self.sees("(") {
            literal = self.bracketed()?;
        } else {
            self.expect("(")?;
            operands = self.until(")", Self::used)?;
        }
        let attributes = self.attributes()?;
        Ok(Instruction { at, is_root, name, shape, opcode, operands, literal, attributes })
    }

    fn computation(&mut self) -> Parsed<Computation<'a>> {
        let is_entry = self.takes_keyword("ENTRY");
        let at = self.at;
        let name = self.identifier()?;
        // Its signature only repeats what its instructions say.
        if self.sees("(") {
            self.expect("(")?;
            self.until(")", |this| {
                this.identifier()?;
                this.expect(":")?;
                this.shape()
            })?;
            self.expect("->")?;
            self.shape()?;
        }
        self.expect("{")?;
        let mut instructions = Vec::new();
        while !self.takes("}") {
            instructions.push(self.instruction()?);
        }
        self.attributes()?;
        Ok(Computation { at, is_entry, name, instructions })
    }
}
