//! Everyone in a simulation, and their places on the runtime.

use std::borrow::Cow;
use std::sync::Arc;

use agentbus::{Address, AgentId, Runtime};
use futures_util::future::join_all;
use serde_json::Value;

use super::resident::{AgentKind, ReleasedState, Resident};
use crate::error::{Error, Result};
use crate::folders::{KindFolders, Tracker};
use crate::memory::declare;
use crate::profile::Profile;
use crate::roster::Roster;
use crate::toolbox::Toolbox;
use crate::world::{Services, no_agent};

/// Building agents one by one would wake another thread for each.
const BUILT_AT_ONCE: usize = 256;

/// The agents that share a behaviour.
pub(super) struct Kind {
    pub(super) name: String,
    pub(super) behaviour: Arc<dyn AgentKind>,
    pub(super) profiles: Vec<Profile>,
    pub(super) is_institution: bool,
    pub(super) max_resident: Option<usize>,
}

/// Who there is. An agent's *place* is the rank of its id.
pub(super) struct Population {
    pub(super) roster: Roster,
    /// Each place's kind and profile.
    people: Vec<(usize, Profile)>,
    kinds: Vec<Kind>,
}

impl Population {
    pub(super) fn new(mut kinds: Vec<Kind>) -> Result<Self> {
        let mut people = Vec::new();
        for (at, kind) in kinds.iter_mut().enumerate() {
            people.extend(std::mem::take(&mut kind.profiles).into_iter().map(|it| (at, it)));
        }
        people.sort_by_key(|(_, profile)| profile.id());
        if let Some([(first, _), (_, twin)]) =
            people.array_windows().find(|[a, b]| a.1.id() == b.1.id())
        {
            let (id, kind) = (twin.id(), &kinds[*first].name);
            return Err(
                twin.fault("id", format_args!("an agent of the kind `{kind}` has the id {id}"))
            );
        }
        Ok(Self { roster: Roster::new(people.iter().map(|(_, it)| it.id())), people, kinds })
    }

    /// Each agent's kind and profile, by place.
    pub(super) fn people(&self) -> impl Iterator<Item = (&Kind, &Profile)> {
        self.people.iter().map(|(kind, profile)| (&self.kinds[*kind], profile))
    }

    pub(super) fn place(&self, id: u64) -> Result<usize> {
        self.roster.place(id).ok_or_else(|| no_agent(id))
    }

    pub(super) fn profile(&self, id: u64) -> Option<&Profile> {
        self.roster.place(id).map(|place| &self.people[place].1)
    }

    /// The kinds that have folders.
    pub(super) fn folders(&self) -> Vec<KindFolders> {
        let of_kind = |(at, kind): (usize, &Kind)| {
            let folders = kind.behaviour.folders()?;
            let own = self.people.iter().filter(|(kind, _)| *kind == at);
            let agents = own.map(|(_, profile)| profile.id()).collect();
            Some(KindFolders { kind: kind.name.clone(), folders, agents })
        };
        self.kinds.iter().enumerate().filter_map(of_kind).collect()
    }

    /// A checksum of every agent's id, kind and profile.
    pub(super) fn fingerprint(&self) -> Result<u32> {
        let (mut hasher, mut json) = (crc32fast::Hasher::new(), Vec::new());
        for (kind, profile) in self.people() {
            json.clear();
            let fields: Vec<_> = profile.fields().map(|(key, it)| (key, sorted(it))).collect();
            serde_json::to_writer(&mut json, &(profile.id(), &kind.name, fields))?;
            hasher.update(&json);
        }
        Ok(hasher.finalize())
    }
}

/// Whether serde_json keeps an object's keys in order depends on the features of other crates.
fn sorted(value: &Value) -> Cow<'_, Value> {
    let mut value = Cow::Borrowed(value);
    if value.is_object() || value.is_array() {
        value.to_mut().sort_all_objects();
    }
    value
}

pub(super) struct Registry {
    pub(super) runtime: Runtime,
    pub(super) population: Arc<Population>,
    /// By place.
    pub(super) addresses: Vec<Address<Resident>>,
    /// The places of those who are no institution.
    pub(super) citizens: Vec<usize>,
    /// The places of each kind of institution, in the order in which the kinds act.
    pub(super) institutions: Vec<Vec<usize>>,
}

impl Registry {
    /// Registers each kind, and builds every agent so that a bad profile is found now.
    pub(super) async fn new(
        runtime: Runtime,
        population: Population,
        services: &Arc<Services>,
        folders: &Tracker,
    ) -> Result<Self> {
        let population = Arc::new(population);
        for kind in 0..population.kinds.len() {
            register(&runtime, &population, kind, services, folders).await?;
        }
        match runtime.start().await {
            Err(error) if error.kind() != agentbus::ErrorKind::AlreadyStarted => Err(error)?,
            _ => {}
        }
        let mut addresses = Vec::with_capacity(population.people.len());
        for batch in population.people.chunks(BUILT_AT_ONCE) {
            let build =
                |(at, it): &(usize, Profile)| build(&runtime, &population.kinds[*at], it.id());
            for address in join_all(batch.iter().map(build)).await {
                addresses.push(address?);
            }
        }
        let (mut citizens, mut institutions) =
            (Vec::new(), vec![Vec::new(); population.kinds.len()]);
        for (place, &(at, _)) in population.people.iter().enumerate() {
            let is_institution = population.kinds[at].is_institution;
            if is_institution { &mut institutions[at] } else { &mut citizens }.push(place);
        }
        institutions.retain(|places| !places.is_empty());
        Ok(Self { runtime, population, addresses, citizens, institutions })
    }

    pub(super) fn id(&self, place: usize) -> u64 {
        self.population.roster.ids()[place]
    }
}

async fn register(
    runtime: &Runtime,
    population: &Arc<Population>,
    at: usize,
    services: &Arc<Services>,
    folders: &Tracker,
) -> Result<()> {
    let Kind { name, behaviour, max_resident, .. } = &population.kinds[at];
    let attributes =
        declare(behaviour.attributes()).map_err(|error| error.at(format_args!("`{name}`")))?;
    let root = folders.root(name);
    let (behaviour, population, services) =
        (behaviour.clone(), population.clone(), services.clone());
    let factory = move |id: &AgentId| {
        let place = id.key().parse().ok().and_then(|id| population.roster.place(id));
        let known = place.map(|place| &population.people[place]).filter(|(kind, _)| *kind == at);
        let (_, profile) = known.ok_or_else(|| Error::not_found("it is not in the simulation"))?;
        let toolbox = Toolbox::of(profile.id(), services.clone(), root.clone());
        behaviour.clone().create(profile, attributes.clone(), toolbox)
    };
    let mut registration = runtime.register_fallible(name, factory).direct_subscription(false);
    if let Some(most) = *max_resident {
        registration = registration.max_resident(most).behavior(|behavior| {
            behavior.state_with(ReleasedState::of, ReleasedState::restore);
        });
    }
    Ok(registration.await?)
}

async fn build(runtime: &Runtime, kind: &Kind, id: u64) -> Result<Address<Resident>> {
    let id = AgentId::new(&kind.name, id.to_string())?;
    runtime.activate(&id).await.map_err(from_factory)?;
    // An address that is taken before the agent exists looks it up again for each message.
    Ok(runtime.address(id)?)
}

/// The factory's own error, which says more without the runtime's around it.
fn from_factory(error: agentbus::Error) -> Error {
    let mut causes =
        std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    let ours = causes.find_map(|cause| cause.downcast_ref::<Error>());
    let ours = ours.filter(|ours| ours.kind() == crate::error::ErrorKind::Invalid);
    ours.map(|ours| Error::invalid(ours.to_string())).unwrap_or_else(|| error.into())
}
