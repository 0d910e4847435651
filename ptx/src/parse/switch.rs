//! Reads an indirect branch, which is how a `switch` is compiled, as a chain of direct ones.

use super::body::Body;
use super::list;
use crate::lex::Tokens;
use crate::{Instruction, Modifier, Opcode, Operand, Reg, Statement, Type};
use minxla_toolchain::Result;

impl<'a> Body<'a, '_> {
    /// What follows `name: .branchtargets`.
    pub fn branch_targets(&mut self, name: &'a str) -> Result<()> {
        let targets = list(&mut self.tokens, ";", Tokens::name)?;
        self.names.innermost().branch_tables.insert(name, targets);
        Ok(())
    }

    /// What follows `brx.idx`. An index past the table is undefined, and here traps.
    pub fn indirect_branch(&mut self, guard: Option<(Reg, bool)>, line: u32) -> Result<()> {
        let index = self.names.operand(&mut self.tokens)?;
        self.tokens.expect(",")?;
        let name = self.tokens.name()?;
        self.tokens.expect(";")?;
        let table = self.names.scopes.iter().rev().find_map(|it| it.branch_tables.get(name));
        let Some(targets) = table.cloned() else {
            return Err(self.tokens.invalid(format!("{name} is not a `.branchtargets`")));
        };
        self.check_size(targets.len())?;

        let after = self.skip_unless(guard, line);
        let is_chosen = self.kernel.declare(Type::Pred, 1);
        for (position, target) in targets.into_iter().enumerate() {
            let operands = [Operand::Reg(is_chosen), index.clone(), Operand::Int(position as i64)];
            self.emit(
                Instruction::new(Opcode::Setp, &[Modifier::Eq], &[Type::U32], operands),
                line,
            );
            let target = Operand::Label(self.names.label(target));
            let jump = Instruction::new(Opcode::Bra, &[], &[], [target]);
            self.emit(Instruction { guard: Some((is_chosen, true)), ..jump }, line);
        }
        self.emit(Instruction::new(Opcode::Trap, &[], &[], []), line);
        self.kernel.body.push(Statement::Label(after));
        Ok(())
    }
}
