//! A program as MLIR's generic operations, which know nothing of what each means.

use super::declared::Declared;
use std::borrow::Cow;
use std::rc::Rc;

/// Of brackets and regions: far above what real programs have, and far below what the stack holds.
pub(super) const MAX_NESTING: usize = 100;

/// Of a program whose calls are inlined, where calls that double at each level would never end.
pub(super) const MAX_OPERATIONS: usize = 5_000_000;

/// The name of a group of results, and a position in it.
pub(super) type Operand = (String, usize);
pub(super) type Parsed<T> = Result<T, Flaw>;
pub(super) type Record = Vec<(String, Attribute)>;

/// What is wrong with a program, at a byte of its file or at an operation's place.
pub(super) struct Flaw {
    pub at: usize,
    pub why: String,
    /// Whether the program is valid, and it is minxla that lacks something.
    pub is_unsupported: bool,
}

/// One of MLIR's [locations](super::locations), in terms that its reader knows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Location(pub usize);

#[derive(Default)]
pub(super) struct Operation {
    pub name: String,
    /// Where it is, in terms that its reader can put in words.
    pub at: usize,
    pub location: Option<Location>,
    /// The name of each group of results, and how many it has.
    pub results: Vec<(String, usize)>,
    pub operands: Vec<Operand>,
    pub attributes: Record,
    pub regions: Vec<Block>,
    /// Of the results.
    pub types: Vec<Declared>,
}

#[derive(Default)]
pub(super) struct Block {
    pub parameters: Vec<(String, Declared)>,
    /// Those of a function's parameters, which name its arguments.
    pub parameter_locations: Vec<Option<Location>>,
    pub body: Vec<Operation>,
}

#[derive(Clone)]
pub(super) enum Attribute {
    /// A number, a name or a string.
    Word(String),
    List(Vec<Attribute>),
    Record(Record),
    /// Elements as they lie in memory.
    Bytes(Rc<[u8]>),
    /// The name of bytes that the file does not hold.
    Resource(String),
    /// Nested lists of elements, one element that stands for all, or their bytes.
    Dense(Box<Attribute>, Declared),
    /// Something that no operation of ours depends on.
    Opaque,
}

impl Operation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        field(&self.attributes, name).or_else(|| {
            match field(&self.attributes, "composite_attributes")? {
                Attribute::Record(fields) => field(fields, name),
                _ => None,
            }
        })
    }

    /// The name in an attribute, without its `@`.
    pub fn symbol(&self, attribute: &str) -> &str {
        self.attribute(attribute)
            .and_then(Attribute::word)
            .unwrap_or_default()
            .trim_start_matches('@')
    }

    /// The name that says what it does: its own, a composite's, or `@` and a custom call's target.
    pub fn meaning(&self) -> Cow<'_, str> {
        match &*self.name {
            "stablehlo.custom_call" => format!("@{}", self.symbol("call_target_name")).into(),
            "stablehlo.composite" if self.symbol("name").starts_with("chlo.") => {
                self.symbol("name").into()
            }
            own => own.into(),
        }
    }

    /// The function of this module that is called `main`, or else its only one.
    pub fn main(&self) -> Option<&Self> {
        let mut functions = Vec::new();
        self.walk(&mut |inner| {
            if inner.name == "func.func" && inner.regions.len() == 1 {
                functions.push(inner);
            }
        });
        match functions[..] {
            [only] => Some(only),
            _ => functions.into_iter().rfind(|function| function.symbol("sym_name") == "main"),
        }
    }

    /// Its functions, at any depth of modules.
    pub fn functions_mut(&mut self) -> Vec<&mut Self> {
        if self.name == "func.func" {
            return vec![self];
        }
        let inner = self.regions.iter_mut().flat_map(|region| &mut region.body);
        inner.flat_map(Self::functions_mut).collect()
    }

    pub fn is_terminator(&self) -> bool {
        matches!(&*self.name, "func.return" | "stablehlo.return" | "sdy.return")
    }

    pub fn invalid(&self, why: impl Into<String>) -> Flaw {
        Flaw { at: self.at, why: why.into(), is_unsupported: false }
    }

    pub fn lacking(&self, what: &str) -> Flaw {
        Flaw { at: self.at, why: format!("minxla lacks {what}"), is_unsupported: true }
    }

    /// It and all the operations within it, in order.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.regions.iter().flat_map(|region| &region.body).for_each(|inner| inner.walk(visit));
    }
}

pub(super) fn field<'a>(fields: &'a [(String, Attribute)], name: &str) -> Option<&'a Attribute> {
    fields.iter().find_map(|(key, value)| (key == name).then_some(value))
}

impl Attribute {
    pub fn word(&self) -> Option<&str> {
        match self {
            Self::Word(word) => Some(word),
            _ => None,
        }
    }

    pub fn of_numbers<T: ToString>(numbers: impl IntoIterator<Item = T>) -> Self {
        Self::List(numbers.into_iter().map(|it| Self::Word(it.to_string())).collect())
    }

    /// Every word in it, in order.
    pub fn words(&self) -> Vec<&str> {
        match self {
            Self::Word(word) => vec![word],
            Self::List(items) => items.iter().flat_map(Self::words).collect(),
            Self::Dense(elements, _) => elements.words(),
            Self::Record(_) | Self::Bytes(_) | Self::Resource(_) | Self::Opaque => Vec::new(),
        }
    }

    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }
}
