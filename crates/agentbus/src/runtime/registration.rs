//! Registers an agent type, and gives it the layers that it needs.

use std::sync::Arc;

use arcstr::ArcStr;

use super::core::Core;
use crate::agent::{AgentType, Dispatcher, Handlers, Instance, Source, StateAccess};
use crate::backpressure::Bounds;
use crate::cell::{Actor, Cell, Kind, Mailbox};
use crate::config::{Persistence, TypeConfig};
use crate::context::Context;
use crate::counters::Counters;
use crate::durable::{DurableActor, StoreInbox, recovery};
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, Part};
use crate::payload::TypeInfo;
use crate::remote::{Announcement, Hosting};
use crate::router::Destination;
use crate::scheduler::TaskKind;
use crate::subscription::Subscription;
use crate::subscription_table::SubscriptionTable;
use crate::wire::no_wire_name;

/// The default of `max_resident`, for a durable type.
const MAX_DURABLE_RESIDENTS: usize = 100_000;

/// What a program has said of an agent type.
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) rust_type: &'static TypeInfo,
    pub(crate) source: Source,
    pub(crate) handlers: Handlers,
    pub(crate) state: Option<StateAccess>,
    pub(crate) config: TypeConfig,
}

/// A type that has been checked, and is not yet known to the router.
pub(crate) struct NewType<'a> {
    core: &'a Core,
    name: String,
    hosting: Hosting,
    agent_type: Arc<AgentType>,
    kind: Arc<Kind>,
}

impl<'a> NewType<'a> {
    pub(crate) fn new(core: &'a Core, definition: Definition) -> Result<Self> {
        let Definition { name, rust_type, source, handlers, state, mut config } = definition;
        Part::AgentType.check(&name)?;
        let takes_wire_names = handlers.coders().next().is_some() || handlers.unhandled.is_some();
        let hosting = match (&source, config.persistence) {
            _ if core.connection.is_none() || !takes_wire_names => Hosting::Private,
            (Source::ReadyMade, _) => Hosting::ReadyMade,
            (_, Persistence::Durable) => Hosting::Durable,
            _ => Hosting::Movable,
        };
        // Its state must move with it.
        if hosting == Hosting::Movable && core.shares_store() && state.is_some() {
            config.persistence = Persistence::State;
        }
        let (router, is_durable) = (&core.router, config.persistence == Persistence::Durable);
        // They come back from the store, so those in memory are a cache.
        if is_durable
            && !matches!(source, Source::ReadyMade)
            && (state.is_some() || config.releasable)
        {
            config.max_resident.get_or_insert(MAX_DURABLE_RESIDENTS);
        }
        let capacity =
            config.mailbox_capacity.unwrap_or(router.bounds.capacity).clamp(1, Mailbox::MAX_LEN);
        let overload_limit = router.bounds.overload_limit.clamp(capacity, Mailbox::MAX_LEN);
        let (handler_timeout, takes_batches) =
            (config.handler_timeout, !is_durable && !handlers.has_concurrent());
        let store = core.durability.clone().map(|it| it as _);
        let agent_type = Arc::new(AgentType::new(router, source, (handlers, state), config, store));
        if agent_type.supervisor.residents.is_some() {
            agent_type.check_releasable(&name)?;
        }
        if agent_type.persistence != Persistence::None {
            check_storable(core, &name, &agent_type, hosting)?;
        }

        let (plain, durability) =
            (Dispatcher(agent_type.clone()), core.durability.as_ref().filter(|_| is_durable));
        let actor: Box<dyn Actor> = match durability {
            Some(durability) => Box::new(DurableActor::new(plain, durability.clone())),
            None => Box::new(plain),
        };
        let remote = core.connection.as_ref().and_then(|connection| connection.inbox(hosting));
        let kind = Arc::new(Kind {
            inbox: remote.or_else(|| Some(Box::new(StoreInbox(durability?.clone())))),
            is_reachable: hosting != Hosting::Private,
            bounds: Bounds { capacity, overload_limit },
            takes_batches,
            handler_timeout,
            agent_type: Some(agent_type.clone()),
            rust_type: Some(rust_type),
            ..router.kind(actor, Counters::new(&name))
        });
        Ok(Self { core, name, hosting, agent_type, kind })
    }

    /// Adds a type with a factory, and its subscriptions, or changes nothing.
    pub(crate) async fn add(self, subscriptions: Vec<Subscription>) -> Result<()> {
        let (scheduler, agent_type) = (&self.core.router.scheduler, self.agent_type.clone());
        self.admit().await?;
        if agent_type.persistence == Persistence::Durable {
            check_nothing_waits(self.core, &subscriptions)?;
        }
        if agent_type.supervisor.residents.is_some() {
            scheduler.start()?;
        }
        self.register(|known, table| {
            if known.is_some() {
                return Err(taken(&self.name, "is already registered"));
            }
            subscriptions.iter().try_for_each(|wanted| table.check_is_new(wanted))?;
            Ok(subscriptions)
        })?;
        if agent_type.supervisor.residents.is_some() {
            scheduler.spawn(TaskKind::Housekeeping, async move {
                if let Some(residents) = &agent_type.supervisor.residents {
                    residents.sweep().await;
                }
            })?;
        }
        self.announce().await
    }

    /// Adds a ready-made instance, and whichever of its type and subscriptions are missing.
    pub(crate) async fn add_instance(
        self,
        id: &AgentId,
        subscriptions: Vec<Subscription>,
        instance: impl FnOnce(Context) -> Box<Instance>,
    ) -> Result<()> {
        self.admit().await?;
        // Borrowed, so that a refused agent is not dropped under the locks.
        let mut instance = Some(instance);
        self.register(|known, _| {
            if self.kind.cells.directory.get(id).is_some_and(|cell| cell.is_resident()) {
                let text = format!("an instance of `{id}` is already registered");
                return Err(Error::new(ErrorKind::DuplicateInstance, text).at(id));
            }
            let cell = Cell::new(id.clone(), known.unwrap_or(&self.kind).clone());
            let Some(agent_type) = AgentType::of(&cell).filter(|it| it.supervisor.is_ready_made())
            else {
                return Err(taken(&self.name, "is already registered with a factory"));
            };
            let theirs = cell
                .kind
                .rust_type
                .filter(|it| Some(it.id()) != self.kind.rust_type.map(TypeInfo::id));
            if let Some(theirs) = theirs {
                return Err(taken(
                    &self.name,
                    &format!("already has instances of `{}`", theirs.name()),
                ));
            }
            instance.take().into_iter().for_each(|make| agent_type.supervisor.install(&cell, make));
            Ok(subscriptions)
        })?;
        self.announce().await
    }

    async fn admit(&self) -> Result<()> {
        // A type that is here already has been admitted, or else this is about to fail as a duplicate.
        let is_new = !self.core.router.kinds.contains_key(&*self.name);
        let Some(connection) = self.core.connection.as_ref().filter(|_| is_new) else {
            return Ok(());
        };
        connection.transport.announce(Announcement::Registering(&self.name, self.hosting)).await
    }

    async fn announce(&self) -> Result<()> {
        let Some(connection) = &self.core.connection else { return Ok(()) };
        connection.announce(&self.name, self.hosting).await
    }

    /// Runs `prepare`, which gives the subscriptions to add. Nothing after it can fail.
    fn register(
        &self,
        prepare: impl FnOnce(Option<&Arc<Kind>>, &SubscriptionTable) -> Result<Vec<Subscription>>,
    ) -> Result<()> {
        let (router, name) = (&self.core.router, self.name.as_str());
        let add = |table: &mut SubscriptionTable, add_coders: &dyn Fn()| {
            let known = router.kinds.get(name).map(|known| known.clone());
            for subscription in prepare(known.as_ref(), table)? {
                // It can only be a repeat of one that is there, and so changes nothing.
                let _ = table.add(subscription);
            }
            add_coders();
            if known.is_none() {
                router.shared.failures.counters.insert(name.into(), self.kind.counters.clone());
                if router.shared.has_metrics.load(std::sync::atomic::Ordering::SeqCst) {
                    self.kind.counters.measures.enable();
                }
                router.kinds.insert(ArcStr::from(name), self.kind.clone());
            }
            Ok(())
        };
        let coders = Vec::from_iter(self.agent_type.handlers.coders());
        let register = || {
            router.coders.add_with(&coders, |add_coders| {
                router.edit_subscriptions(|table| add(table, add_coders))
            })
        };
        match &self.core.durability {
            Some(it) => {
                recovery::register_and_claim(it, (name, &self.kind, &self.agent_type), register)
            }
            None => register(),
        }
    }
}

fn check_storable(core: &Core, name: &str, agent_type: &AgentType, hosting: Hosting) -> Result<()> {
    core.durability()?;
    let problem = if agent_type.supervisor.is_ready_made() {
        "it has no factory to bring them back".to_owned()
    } else if core.shares_store() && hosting == Hosting::Private {
        "in a cluster, it must take messages with wire names".to_owned()
    } else if agent_type.persistence != Persistence::Durable {
        if agent_type.states().is_declared() {
            return Ok(());
        }
        "it declares no state".to_owned()
    } else if agent_type.handlers.has_concurrent() {
        "it has a `concurrent` handler, and a durable agent commits one message at a time".into()
    } else if let Some(group) = agent_type.handlers.groups().find(|group| group.coder.is_none()) {
        no_wire_name(group.message).to_string()
    } else {
        return Ok(());
    };
    let text = format!("agents of type `{name}` cannot be stored: {problem}");
    Err(Error::new(ErrorKind::InvalidOption, text))
}

fn taken(name: &str, how: &str) -> Error {
    Error::new(ErrorKind::DuplicateType, format!("agent type `{name}` {how}"))
}

/// A publish that waits for the start has not been stored, so it must not gain a durable subscriber.
pub(super) fn check_nothing_waits(core: &Core, subscriptions: &[Subscription]) -> Result<()> {
    let mut table = SubscriptionTable::default();
    subscriptions.iter().for_each(|subscription| drop(table.add(subscription.clone())));
    core.router.backlog.each(|message| match &message.to {
        Destination::Topic(topic, _) if !table.candidates(topic).is_empty() => {
            let text = format!(
                "a publish on `{topic}` waits for `start` and is not stored; add durable subscribers \
                 before you publish"
            );
            Err(Error::new(ErrorKind::InvalidOption, text))
        }
        _ => Ok(()),
    })
}
