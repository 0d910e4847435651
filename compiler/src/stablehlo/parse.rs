//! Reads MLIR's text: its types and attributes, and the generic form of an operation.

use super::declared::Declared;
use super::scanner::Parser;
use super::tree::{Attribute, Block, Location, Operand, Operation, Parsed};
use super::{lacks, operations};
use foldhash::HashMap;

/// A parameter of a function, as its signature has it.
pub(super) struct Parameter {
    pub name: String,
    pub declared: Declared,
    pub attributes: Attribute,
    pub location: Option<Location>,
}

/// One operation whose region is the whole file, and the location that each alias stands for.
pub(super) fn module(text: &str) -> Parsed<(Operation, HashMap<&str, Location>)> {
    let mut aliases = HashMap::default();
    let (mut parser, mut body) = (Parser::new(text), Vec::new());
    if let Some(trailer) = text.rfind("\n{-#") {
        parser.at = trailer + "\n{-#".len();
        parser.until("#-}", Parser::resource)?;
        parser.at = 0;
    }
    while !parser.rest().is_empty() {
        if parser.sees("#") {
            let alias = parser.word()?;
            parser.expect("=")?;
            match parser.location()? {
                Some(location) => drop(aliases.insert(alias, location)),
                None => drop(parser.attribute()?),
            }
        } else if parser.sees("{-#") {
            break;
        } else {
            body.push(parser.operation()?);
        }
    }
    let regions = vec![Block { body, ..Block::default() }];
    Ok((Operation { name: "builtin.module".into(), regions, ..Operation::default() }, aliases))
}

impl Parser<'_> {
    /// An entry of the file's trailer: a named blob, or a group of entries.
    fn resource(&mut self) -> Parsed<()> {
        let name = self.word()?;
        self.expect(":")?;
        if self.takes("{") {
            return self.until("}", Self::resource).map(drop);
        }
        if !self.sees("\"0x") {
            return self.word().map(drop);
        }
        // The first four bytes are its alignment.
        let bytes = self.bytes()?;
        self.resources.insert(name, bytes.get(4..).unwrap_or_default().into());
        Ok(())
    }

    /// The location that comes next, if one does.
    fn location(&mut self) -> Parsed<Option<Location>> {
        if !self.sees("loc(") {
            return Ok(None);
        }
        self.at += "loc".len();
        let location = Location(self.at);
        self.bracketed().map(|_| Some(location))
    }

    pub fn declared(&mut self) -> Parsed<Declared> {
        let name = self.word()?;
        if !self.sees("<") {
            return Ok(Declared::named(name));
        }
        if matches!(name, "tuple" | "!stablehlo.future") {
            self.expect("<")?;
            let mut members = self.until(">", Self::declared)?;
            // Nothing here is asynchronous, so a future is its value.
            let is_future = name != "tuple" && members.len() == 1;
            return Ok(if is_future { members.remove(0) } else { Declared::Tuple(members) });
        }
        let inside = self.bracketed()?;
        let array = if name == "tensor" { tensor(inside) } else { None };
        Ok(array.unwrap_or_else(|| Declared::Lacking(format!("{name}<{inside}>"))))
    }

    /// One type, or several in brackets, each of which may have attributes.
    pub fn declarations(&mut self) -> Parsed<Vec<Declared>> {
        let all = self.declarations_with_attributes()?;
        Ok(all.into_iter().map(|(declared, _)| declared).collect())
    }

    pub fn declarations_with_attributes(&mut self) -> Parsed<Vec<(Declared, Attribute)>> {
        if !self.takes("(") {
            return Ok(vec![(self.declared()?, Attribute::Record(Vec::new()))]);
        }
        self.until(")", |this| Ok((this.declared()?, Attribute::Record(this.dictionary()?))))
    }

    /// `%name: type`, with any attributes and location.
    pub fn parameter(&mut self) -> Parsed<(String, Declared)> {
        self.parameter_with_attributes().map(|it| (it.name, it.declared))
    }

    pub fn parameter_with_attributes(&mut self) -> Parsed<Parameter> {
        let name = self.word()?.into();
        self.expect(":")?;
        let declared = self.declared()?;
        let attributes = Attribute::Record(self.dictionary()?);
        Ok(Parameter { name, declared, attributes, location: self.location()? })
    }

    /// `%name` or `%name#1`.
    pub fn operand(&mut self) -> Parsed<Operand> {
        if !self.sees("%") {
            return self.fail("a value");
        }
        Ok((self.word()?.into(), if self.takes("#") { self.count()? } else { 0 }))
    }

    fn count(&mut self) -> Parsed<usize> {
        self.word()?.parse().or_else(|_| self.fail("a count before this"))
    }

    /// The attributes in braces, if braces come next.
    pub fn dictionary(&mut self) -> Parsed<Vec<(String, Attribute)>> {
        if self.takes("{") { self.until("}", Self::field) } else { Ok(Vec::new()) }
    }

    pub fn field(&mut self) -> Parsed<(String, Attribute)> {
        let name = self.word()?.into();
        Ok((name, if self.takes("=") { self.typed_attribute()? } else { Attribute::Opaque }))
    }

    /// A field of a ragged product's axes. MHLO nests those of a plain product, and CHLO does not.
    fn ragged_fields(&mut self) -> Parsed<Vec<(String, Attribute)>> {
        if !self.takes("dot_dimension_numbers") {
            return Ok(vec![self.field()?]);
        }
        self.expect("=")?;
        self.takes("#mhlo.dot");
        self.expect("<")?;
        self.until(">", Self::field)
    }

    /// An attribute within brackets, where a colon can only bring its type or the rest of a range.
    fn typed_attribute(&mut self) -> Parsed<Attribute> {
        let mut parts = vec![self.attribute()?];
        while self.takes(":") {
            match self.rest().starts_with(|c: char| c.is_ascii_digit()) {
                true => parts.push(self.attribute()?),
                false => drop(self.declared()?),
            }
        }
        Ok(if parts.len() == 1 { parts.swap_remove(0) } else { Attribute::List(parts) })
    }

    pub fn attribute(&mut self) -> Parsed<Attribute> {
        if self.sees("{") {
            return self.dictionary().map(Attribute::Record);
        }
        if self.takes("[") {
            // Axes come as `[0] x [1]`, or as `[b, f]x[i, o]->[b, f]`.
            let mut lists = vec![Attribute::List(self.until("]", Self::typed_attribute)?)];
            while self.takes("x") || self.takes("->") {
                self.expect("[")?;
                lists.push(Attribute::List(self.until("]", Self::typed_attribute)?));
            }
            return Ok(if lists.len() == 1 {
                lists.swap_remove(0)
            } else {
                Attribute::List(lists)
            });
        }
        if self.sees("(") || self.sees("<") {
            self.bracketed()?;
            return self
                .takes("->")
                .then(|| self.declarations())
                .transpose()
                .map(|_| Attribute::Opaque);
        }
        let word = self.word()?;
        let dialect = ["#stablehlo", "#mhlo", "#chlo"].into_iter().find(|it| word.starts_with(it));
        match dialect.map(|dialect| &word[dialect.len()..]) {
            Some(
                ".channel_handle"
                | ".dot"
                | ".dot_algorithm"
                | ".gather"
                | ".replica_group_mesh_axes"
                | ".scatter",
            ) if self.takes("<") => {
                return self.until(">", Self::field).map(Attribute::Record);
            }
            // The name of an axis. For a factor of one, the product of those before it and its size follow.
            Some(".axis_ref") if self.sees("<") => {
                let mut parts = self.bracketed()?.splitn(3, '"').skip(1);
                let name = parts.next();
                let sizes = parts.flat_map(|rest| rest.split(|c: char| !c.is_ascii_digit()));
                return Ok(Attribute::of_numbers(
                    name.into_iter().chain(sizes.filter(|it| !it.is_empty())),
                ));
            }
            Some(".ragged_dot") if self.takes("<") => {
                return Ok(Attribute::Record(self.until(">", Self::ragged_fields)?.concat()));
            }
            Some(".conv") if self.takes("<") => {
                if self.takes("raw") {
                    return self.until(">", Self::field).map(Attribute::Record);
                }
                let axes = self.nested(Self::attribute)?;
                return self.expect(">").map(|()| axes);
            }
            // A member of an enum.
            Some("" | ".rng_algorithm" | ".rng_distribution") if self.sees("<") => {
                let member = self.bracketed()?.split_whitespace().last();
                return Ok(Attribute::Word(member.unwrap_or_default().into()));
            }
            _ => {}
        }
        match word {
            "array" if self.takes("<") => {
                self.word()?;
                self.takes(":");
                self.until(">", Self::attribute).map(Attribute::List)
            }
            "dense" if self.takes("<") => {
                let elements = match self.sees("\"") {
                    true => Attribute::Bytes(self.until(">", Self::bytes)?.concat().into()),
                    false => Attribute::List(self.until(">", Self::elements)?),
                };
                self.expect(":")?;
                Ok(Attribute::Dense(Box::new(elements), self.declared()?))
            }
            "dense_resource" if self.takes("<") => {
                let name = self.word()?;
                let bytes = self.resources.get(name).cloned().map(Attribute::Bytes);
                [">", ":"].iter().try_for_each(|token| self.expect(token))?;
                Ok(Attribute::Dense(
                    Box::new(bytes.unwrap_or(Attribute::Resource(name.into()))),
                    self.declared()?,
                ))
            }
            word if self.text[self.at..].starts_with('<') || word == "loc" && self.sees("(") => {
                self.bracketed().map(|_| Attribute::Opaque)
            }
            word => Ok(Attribute::Word(word.into())),
        }
    }

    /// An element of a constant, a list of them, or the parts of a complex one.
    fn elements(&mut self) -> Parsed<Attribute> {
        for (open, close) in [("[", "]"), ("(", ")")] {
            if self.takes(open) {
                return self.until(close, Self::elements).map(Attribute::List);
            }
        }
        self.word().map(|word| Attribute::Word(word.into()))
    }

    /// A block in braces. Unless it names its own parameters, it has these.
    pub fn region(&mut self, mut parameters: Vec<(String, Declared)>) -> Parsed<Block> {
        self.expect("{")?;
        if self.sees("^") {
            self.word()?;
            if self.takes("(") {
                parameters = self.until(")", Self::parameter)?;
            }
            self.expect(":")?;
        }
        let mut body = Vec::new();
        while !self.takes("}") {
            body.push(self.nested(Self::operation)?);
        }
        Ok(Block { parameters, body, ..Block::default() })
    }

    fn operation(&mut self) -> Parsed<Operation> {
        let mut operation = Operation::default();
        if self.sees("%") {
            let group = |this: &mut Self| {
                Ok((this.word()?.into(), if this.takes(":") { this.count()? } else { 1 }))
            };
            operation.results = self.until("=", group)?;
        }
        let is_generic = self.sees("\"");
        operation.at = self.at;
        let name = self.word().or_else(|_| self.fail("an operation"))?;
        operation.name = operations::modern_name(name);
        let outcome =
            if is_generic { self.generic(&mut operation) } else { self.pretty(&mut operation) };
        // An unknown operation may have a pretty form that is unlike all others.
        outcome.map_err(|flaw| match lacks::describe(&operation) {
            Some(what)
                if !is_generic
                    && operation.name.contains('.')
                    && !operation.name.starts_with("func.") =>
            {
                operation.lacking(&what)
            }
            _ => flaw,
        })?;
        operation.location = self.location()?;
        Ok(operation)
    }

    fn generic(&mut self, operation: &mut Operation) -> Parsed<()> {
        self.expect("(")?;
        operation.operands = self.until(")", Self::operand)?;
        if self.takes("<") {
            operation.attributes = self.dictionary()?;
            self.expect(">")?;
        }
        if self.takes("(") {
            operation.regions = self.until(")", |this| this.region(Vec::new()))?;
        }
        operation.attributes.extend(self.dictionary()?);
        self.expect(":")?;
        self.declarations()?;
        self.expect("->")?;
        self.declarations().map(|types| operation.types = types)
    }
}

/// Reads the `2x?xf32` of a tensor.
fn tensor(text: &str) -> Option<Declared> {
    let mut rest = text.trim();
    let mut sizes = Vec::new();
    while rest.starts_with(|c: char| c.is_ascii_digit() || c == '?') {
        let (size, after) = rest.split_once('x')?;
        sizes.push(if size.trim() == "?" { None } else { Some(size.trim().parse().ok()?) });
        rest = after.trim_start();
    }
    Some(Declared::array(rest, sizes))
}
