//! Gathers a file's people, and makes their profiles.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::cells::whole;
use super::ids::{Ids, id_rank, lists_people};
use crate::economy::GOVERNMENT;
use crate::error::{Error, InFile, Result};
use crate::profile::{LABEL, Origin, Profile};
use crate::values::storable;

const MAX_PEOPLE: usize = 10_000_000;

/// The columns of the table `core_agent_profile`, but for those that it may lack.
const EXPORTED: [&str; 6] = ["step", "t", "agent_id", "kind", "name", "profile"];

pub(super) type Fields = Vec<(Arc<str>, Value)>;

/// The people read so far.
pub(super) struct Loader<'a> {
    pub(super) path: &'a Path,
    people: Vec<(Origin, Fields)>,
    /// The best name for the id column that has been seen, with its rank.
    id_column: Option<(usize, Arc<str>)>,
    unit: Option<Arc<str>>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(path: &'a Path) -> Self {
        Self { path, people: Vec::new(), id_column: None, unit: None }
    }

    /// A place in the file, which is counted in one `unit` throughout: rows, lines or items.
    pub(super) fn origin(&mut self, unit: &str, number: u64) -> Origin {
        let unit =
            self.unit.get_or_insert_with(|| format!("{}, {unit}", self.path.display()).into());
        Origin { file_and_unit: unit.clone(), number }
    }

    pub(super) fn add(&mut self, origin: Origin, fields: Fields) -> Result<()> {
        if self.people.len() == MAX_PEOPLE {
            return Err(Error::limit(format!("{origin}: a file may hold {MAX_PEOPLE} people")));
        }
        let Some(mut fields) = unless_exported(fields) else { return Ok(()) };
        fields.retain(|(_, value)| !value.is_null());
        for (key, value) in &mut fields {
            if value.is_array() || value.is_object() {
                let place = format_args!("{origin}, column `{key}`");
                *value = storable(&*value, 1).map_err(|error| error.at(place))?;
            }
            let is_better = |rank: &usize| self.id_column.as_ref().is_none_or(|it| *rank < it.0);
            if let Some(rank) = id_rank(key).filter(is_better) {
                self.id_column = Some((rank, key.clone()));
            }
        }
        self.people.push((origin, fields));
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Vec<Profile>> {
        if self.people.is_empty() {
            return Err(Error::invalid("there are no people in the file")).in_file(self.path);
        }
        let ids = match self.id_column.take() {
            Some((_, column)) => self.identify(&column)?,
            None => self.number()?,
        };
        let people = ids.into_iter().zip(self.people);
        Ok(people.map(|(id, (origin, fields))| Profile::of(id, fields, Some(origin))).collect())
    }

    /// Numbers people from 1, unless their friends show that the file counts them otherwise.
    fn number(&self) -> Result<Vec<u64>> {
        let numbers: Vec<_> = (1..=self.people.len() as u64).collect();
        let (mut friends, mut lists) = (BTreeSet::new(), None);
        let mut candidates = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in self.people.iter().flat_map(|(_, fields)| fields) {
            if let Some(items) = value.as_array().filter(|_| lists_people(key)) {
                friends.extend(items.iter().filter_map(whole));
                lists = Some(key);
            } else if key.ends_with("id") {
                candidates.entry(key).or_default().extend(whole(value));
            }
        }
        let Some(lists) = lists.filter(|_| !friends.is_empty()) else { return Ok(numbers) };
        let are_the_ids = |ids: &[u64]| {
            let distinct = BTreeSet::from_iter(ids.iter().copied());
            distinct.len() == numbers.len() && ids != numbers && friends.is_subset(&distinct)
        };
        let fault = match candidates.iter().find(|(_, ids)| are_the_ids(ids)) {
            Some((key, _)) => format!("it seems to point at `{key}`; name that column `id`"),
            None if friends.contains(&0) => {
                "it counts people from 0, and a file with no ids counts from 1; add a column `id`"
                    .to_owned()
            }
            None => return Ok(numbers),
        };
        Err(Error::invalid(format!("{}, column `{lists}`: {fault}", self.path.display())))
    }

    fn identify(&mut self, column: &str) -> Result<Vec<u64>> {
        let take = |(_, fields): &mut (Origin, Fields)| {
            let at = fields.iter().position(|(key, _)| **key == *column);
            at.map(|at| fields.swap_remove(at).1).unwrap_or_default()
        };
        let given: Vec<_> = self.people.iter_mut().map(take).collect();
        let ids = Ids::of(&given, |at| self.people[at].0.number).map_err(|(at, fault)| {
            Error::invalid(format!("{}, column `{column}`: {fault}", self.people[at].0))
        })?;
        if ids.need_resolving() {
            let mut columns = BTreeMap::<_, Vec<_>>::new();
            let fields = self.people.iter_mut().flat_map(|(_, fields)| fields);
            for (key, value) in fields.filter(|(key, _)| &**key != "name") {
                columns.entry(key.clone()).or_default().push(value);
            }
            columns.values_mut().for_each(|column| ids.resolve(column));
        }
        if ids.are_labels {
            let key = Arc::<str>::from(LABEL);
            for ((_, fields), label) in self.people.iter_mut().zip(given) {
                fields.retain(|(other, _)| *other != key);
                fields.push((key.clone(), label));
            }
        }
        Ok(ids.of_people)
    }
}

/// A row of our own table `core_agent_profile` gives the profile that it holds, or nothing if it
/// is that of an economy's own institution.
fn unless_exported(mut fields: Fields) -> Option<Fields> {
    let place = |name: &str| fields.iter().position(|(key, _)| **key == *name);
    let [Some(_), Some(_), Some(id), Some(_), Some(_), Some(profile)] = EXPORTED.map(place) else {
        return Some(fields);
    };
    let Some(own) = fields[profile].1.as_object_mut().map(std::mem::take) else {
        return Some(fields);
    };
    let id = fields[id].1.take();
    let is_built_in = own.is_empty() && id.as_u64().is_some_and(|id| id >= GOVERNMENT);
    let own =
        own.into_iter().filter(|(key, _)| key != "id").map(|(key, value)| (key.into(), value));
    (!is_built_in).then(|| own.chain([("id".into(), id)]).collect())
}
