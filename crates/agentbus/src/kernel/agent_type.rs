//! A registered agent type, and how it comes to be registered.

use std::sync::Arc;

use ahash::HashMap;
use arcstr::ArcStr;
use futures_util::future::BoxFuture;

use super::cell::Cell;
use super::context::{BoxedInstance, Context};
use super::core::Core;
use super::mailbox::Mailbox;
use super::residency::Residents;
use super::route::{Call, Routes};
use crate::coder::{Coder, no_wire_name};
use crate::config::{Persistence, TypeConfig};
use crate::counters::Counters;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::id::{AgentId, Part};
use crate::payload::TypeInfo;
use crate::subscription::Subscription;
use crate::subscription_table::SubscriptionTable;

pub(crate) struct AgentType {
    pub(crate) core: Arc<Core>,
    pub(crate) routes: Routes,
    pub(super) is_durable: bool,
    /// Whether the transport has a say in where its agents live.
    pub(super) is_shared: bool,
    pub(super) mailbox_capacity: usize,
    pub(super) overload_limit: usize,
    pub(crate) rust_type: &'static TypeInfo,
    pub(super) source: Source,
    pub(super) config: TypeConfig,
    pub(super) residents: Residents,
    pub(super) counters: Counters,
}

type Built = Result<BoxedInstance, BoxError>;

/// Where instances come from.
pub(crate) enum Source {
    Factory(Box<dyn Fn(Context) -> Built + Send + Sync>),
    AsyncFactory(Box<dyn Fn(Context) -> BoxFuture<'static, Built> + Send + Sync>),
    ReadyMade,
    /// The type is not registered here, and another runtime may have it.
    Elsewhere,
}

impl AgentType {
    pub(crate) fn new(
        core: &Arc<Core>,
        rust_type: &'static TypeInfo,
        source: Source,
        routes: Routes,
        mut config: TypeConfig,
        name: &str,
    ) -> Result<Arc<Self>> {
        Part::AgentType.check(name)?;
        let mailbox_capacity = config.mailbox_capacity.unwrap_or(core.config.mailbox_capacity);
        let takes_wire_names = routes.coders().next().is_some() || routes.unhandled.is_some();
        let is_shared =
            core.remote.is_some() && (takes_wire_names || matches!(source, Source::Elsewhere));
        let can_move = is_shared && core.shares_store() && !matches!(source, Source::ReadyMade);
        if can_move && routes.state.is_some() && config.persistence == Persistence::None {
            config.persistence = Persistence::State;
        }
        let kind = Self {
            core: core.clone(),
            is_shared,
            routes,
            is_durable: config.persistence == Persistence::Durable,
            mailbox_capacity: mailbox_capacity.clamp(1, Mailbox::MOST),
            overload_limit: core.config.overload_limit.max(mailbox_capacity).min(Mailbox::MOST),
            rust_type,
            source,
            residents: Residents::default(),
            counters: Counters::new(name),
            config,
        };
        if kind.releases_itself() {
            kind.check_releasable(name)?;
        }
        if kind.is_persistent() {
            kind.check_storable(name)?;
        }
        Ok(Arc::new(kind))
    }

    fn check_storable(&self, name: &str) -> Result<()> {
        self.core.durability()?;
        let mut routes = self.routes.groups().flat_map(|group| &group.routes);
        let problem = if self.is_ready_made() {
            "it has no factory to bring them back".to_owned()
        } else if self.core.shares_store() && !self.is_shared {
            "in a cluster, it must take messages with wire names".to_owned()
        } else if !self.is_durable {
            let None = self.routes.state else { return Ok(()) };
            "it declares no state".to_owned()
        } else if routes.any(|route| matches!(route.call, Call::Concurrent(..))) {
            "it has a `concurrent` handler, and a durable agent commits one message at a time"
                .into()
        } else if let Some(group) = self.routes.groups().find(|group| group.coder.is_none()) {
            no_wire_name(group.message).to_string()
        } else {
            return Ok(());
        };
        let text = format!("agents of type `{name}` cannot be stored: {problem}");
        Err(Error::new(ErrorKind::InvalidOption, text))
    }

    pub(super) fn is_ready_made(&self) -> bool {
        matches!(self.source, Source::ReadyMade)
    }

    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self.source, Source::Elsewhere)
    }

    pub(super) fn releases_itself(&self) -> bool {
        self.config.release_after.is_some() || self.config.max_resident.is_some()
    }

    pub(super) fn check_releasable(&self, name: &str) -> Result<()> {
        let problem = if self.is_ready_made() {
            "it has no factory to bring them back"
        } else if self.routes.state.is_none() && !self.config.releasable {
            "it has no saved state; give it some, or register it with `releasable()`"
        } else {
            return Ok(());
        };
        let text = format!("agents of type `{name}` cannot be released: {problem}");
        Err(Error::new(ErrorKind::InvalidOption, text))
    }
}

impl Core {
    /// Adds a type with a factory, and its subscriptions, or changes nothing.
    pub(crate) fn add_type(
        self: &Arc<Self>,
        name: &str,
        kind: Arc<AgentType>,
        subscriptions: Vec<Subscription>,
    ) -> Result<()> {
        if kind.releases_itself() {
            self.ensure_workers()?;
        }
        self.register(name, &kind, |known, table| {
            if known.is_some() {
                return Err(taken(name, "is already registered"));
            }
            subscriptions.iter().try_for_each(|wanted| table.check_is_new(wanted))?;
            Ok(subscriptions)
        })?;
        kind.start_sweeping()
    }

    /// Adds a ready-made instance, and whichever of its type and subscriptions are missing.
    pub(crate) fn add_instance(
        &self,
        id: &AgentId,
        kind: Arc<AgentType>,
        subscriptions: Vec<Subscription>,
        instance: impl FnOnce(Context) -> BoxedInstance,
    ) -> Result<()> {
        // Borrowed, so that a refused agent is not dropped under the locks.
        let mut instance = Some(instance);
        self.register(id.agent_type(), &kind, |known, _| {
            let known = known.unwrap_or(&kind);
            if self.directory.get(id.clone()).is_ok_and(|cell| cell.is_resident()) {
                let text = format!("an instance of `{id}` is already registered");
                return Err(Error::new(ErrorKind::DuplicateInstance, text).at(id));
            }
            if !known.is_ready_made() {
                return Err(taken(id.agent_type(), "is already registered with a factory"));
            }
            if known.rust_type.id() != kind.rust_type.id() {
                let holder = format!("already has instances of `{}`", known.rust_type.name());
                return Err(taken(id.agent_type(), &holder));
            }
            if let Some(make) = instance.take() {
                Cell::new(id.clone(), known.clone()).install(make);
            }
            Ok(subscriptions)
        })
    }

    pub(crate) fn add_coder(&self, coder: Coder) -> Result<()> {
        let mut coders = self.coders.lock();
        check_wire_name(&coder, &coders)?;
        coders.entry(coder.name).or_insert(coder);
        Ok(())
    }

    /// Runs `prepare`, which gives the subscriptions to add. Nothing after it can fail.
    fn register(
        &self,
        name: &str,
        kind: &Arc<AgentType>,
        prepare: impl FnOnce(Option<&Arc<AgentType>>, &SubscriptionTable) -> Result<Vec<Subscription>>,
    ) -> Result<()> {
        self.register_and_claim(name, kind, || self.list_type(name, kind, prepare))
    }

    fn list_type(
        &self,
        name: &str,
        kind: &Arc<AgentType>,
        prepare: impl FnOnce(Option<&Arc<AgentType>>, &SubscriptionTable) -> Result<Vec<Subscription>>,
    ) -> Result<()> {
        let mut coders = self.coders.lock();
        let mut all = coders.clone();
        for coder in kind.routes.coders() {
            check_wire_name(&coder, &all)?;
            all.entry(coder.name).or_insert(coder);
        }
        self.edit_subscriptions(|table| {
            let known = self.types.get(name).map(|known| known.clone());
            for subscription in prepare(known.as_ref(), table)? {
                // It can only be a repeat of one that is there, and so changes nothing.
                let _ = table.add(subscription);
            }
            self.types.entry(ArcStr::from(name)).or_insert_with(|| kind.clone());
            *coders = all;
            Ok(())
        })
    }
}

fn check_wire_name(coder: &Coder, known: &HashMap<&str, Coder>) -> Result<()> {
    let (wire, message) = (coder.name, coder.message_type);
    let holder = known.get(wire).map_or(message, |holder| holder.message_type);
    if wire.is_empty() {
        let text = format!("the wire name of `{}` is empty", message.name());
        return Err(Error::new(ErrorKind::InvalidId, text));
    }
    if holder.id() != message.id() {
        let (ours, theirs) = (message.name(), holder.name());
        let text = format!("`{ours}` and `{theirs}` both have the wire name {wire:?}");
        return Err(Error::new(ErrorKind::DuplicateType, text));
    }
    Ok(())
}

fn taken(name: &str, how: &str) -> Error {
    Error::new(ErrorKind::DuplicateType, format!("agent type `{name}` {how}"))
}
