//! A live agent.

use std::any::Any;

use crate::cell::{Agents, Cell, HasInstance};
use crate::context::Context;
use crate::erased::Inline;
use crate::error::{Error, ErrorKind, Result};
use crate::payload::TypeInfo;

/// An agent, with a context that all of its exclusive handlers reuse.
pub(crate) struct Instance {
    pub(crate) ctx: Context,
    pub(super) agent: Inline,
}

/// Where a turn keeps its cell's instance, if that has one.
pub(crate) type Slot = Option<Box<Instance>>;

impl Instance {
    pub(crate) fn new(ctx: Context, agent: impl Any + Send) -> Box<Self> {
        Box::new(Self { ctx, agent: Inline::new(agent) })
    }

    #[inline(always)]
    pub(super) fn split<A: Any>(&mut self) -> (Option<&mut A>, &Context) {
        (self.agent.get_mut(), &self.ctx)
    }

    pub(crate) fn parts<A: Any>(&mut self) -> Result<(&mut A, &mut Context)> {
        match self.agent.get_mut() {
            Some(agent) => Ok((agent, &mut self.ctx)),
            None => Err(Self::wrong_type(&self.ctx.cell, TypeInfo::of::<A>())),
        }
    }

    #[cold]
    pub(crate) fn wrong_type(cell: &Cell, wanted: &TypeInfo) -> Error {
        let (found, wanted) = (cell.kind.rust_type.map_or("", TypeInfo::name), wanted.name());
        let text = format!("agent `{}` is a `{found}`, not a `{wanted}`", cell.id);
        Error::new(ErrorKind::WrongType, text).at(&cell.id)
    }
}

impl HasInstance for Agents {
    type Instance = Instance;
}
