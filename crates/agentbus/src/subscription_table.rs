//! A runtime's subscriptions, indexed so that unrelated ones cost a publish nothing.

use std::collections::BTreeMap;

use ahash::{HashMap, HashSet};
use arcstr::ArcStr;

use crate::error::{Error, ErrorKind, Result};
use crate::id::{Part, TopicId, quoted};
use crate::subscription::{Fixed, Rule, Subscription};

/// Subscriptions by the order in which they were added, which is the order of delivery.
type Ordered = BTreeMap<u64, Subscription>;

#[derive(Default)]
pub(crate) struct SubscriptionTable {
    added: u64,
    by_id: HashMap<ArcStr, (u64, Subscription)>,
    /// With their ids.
    fixed: HashMap<Fixed, ArcStr>,
    /// The ids of those that came from a store or a snapshot. The program that once added them may
    /// do so again, once.
    restored: HashSet<ArcStr>,
    by_type: HashMap<ArcStr, Ordered>,
    /// By length first: a topic type has one prefix of each length to look up.
    by_prefix: BTreeMap<usize, HashMap<ArcStr, Ordered>>,
    custom: Ordered,
}

impl SubscriptionTable {
    /// Adds the subscription and returns its id.
    pub(crate) fn add(&mut self, mut subscription: Subscription) -> Result<ArcStr> {
        self.check_is_new(&subscription)?;
        if let Some(id) = self.twin_of(&subscription).cloned() {
            self.restored.remove(&id);
            return Ok(id);
        }
        let id = subscription.id_or_new().clone();
        self.added += 1;
        let list = match &subscription.rule {
            Rule::Custom(_) => &mut self.custom,
            Rule::Fixed(fixed) => {
                self.fixed.insert(fixed.clone(), id.clone());
                let index = match fixed.is_prefix {
                    true => self.by_prefix.entry(fixed.pattern.len()).or_default(),
                    false => &mut self.by_type,
                };
                index.entry(fixed.pattern.clone()).or_default()
            }
        };
        list.insert(self.added, subscription.clone());
        self.by_id.insert(id.clone(), (self.added, subscription));
        Ok(id)
    }

    pub(crate) fn restore(&mut self, subscription: Subscription) -> Result<()> {
        let id = self.add(subscription)?;
        self.restored.insert(id);
        Ok(())
    }

    /// The id of the subscription that has this one's rule, and its id if it has one.
    pub(crate) fn twin_of(&self, subscription: &Subscription) -> Option<&ArcStr> {
        let Rule::Fixed(fixed) = &subscription.rule else { return None };
        self.fixed.get(fixed).filter(|id| subscription.id.as_ref().is_none_or(|own| own == *id))
    }

    pub(crate) fn has_rule(&self, subscription: &Subscription) -> bool {
        matches!(&subscription.rule, Rule::Fixed(fixed) if self.fixed.contains_key(fixed))
    }

    pub(crate) fn check_is_new(&self, subscription: &Subscription) -> Result<()> {
        if self.twin_of(subscription).is_some_and(|id| self.restored.contains(id)) {
            return Ok(());
        }
        let duplicate = |text| Err(Error::new(ErrorKind::DuplicateSubscription, text));
        if let Some(id) = &subscription.id {
            Part::Text("subscription id").check(id)?;
            if let Some((_, holder)) = self.by_id.get(id) {
                return duplicate(format!("the {holder} already has the id {}", quoted(id)));
            }
        }
        match &subscription.rule {
            Rule::Fixed(fixed) if self.fixed.contains_key(fixed) => {
                duplicate(format!("the {subscription} already exists"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn remove(&mut self, id: &str) -> Result<Subscription> {
        let (place, subscription) = self.by_id.remove(id).ok_or_else(|| {
            let text = format!("no subscription has the id {}", quoted(id));
            Error::new(ErrorKind::UnknownSubscription, text)
        })?;
        let Rule::Fixed(fixed) = &subscription.rule else {
            self.custom.remove(&place);
            return Ok(subscription);
        };
        self.fixed.remove(fixed);
        self.restored.remove(id);
        let unlist = |index: &mut HashMap<ArcStr, Ordered>| {
            if let Some(list) = index.get_mut(&fixed.pattern) {
                list.remove(&place);
                if list.is_empty() {
                    index.remove(&fixed.pattern);
                }
            }
        };
        if !fixed.is_prefix {
            unlist(&mut self.by_type);
        } else if let Some(index) = self.by_prefix.get_mut(&fixed.pattern.len()) {
            unlist(index);
            if index.is_empty() {
                self.by_prefix.remove(&fixed.pattern.len());
            }
        }
        Ok(subscription)
    }

    /// The rules that match `topic`, and all custom ones, in the order of delivery.
    pub(crate) fn candidates(&self, topic: &TopicId) -> Vec<(u64, Rule)> {
        let topic_type = topic.topic_type();
        let prefixes = (self.by_prefix.range(..=topic_type.len()))
            .filter_map(|(&length, index)| index.get(topic_type.get(..length)?));
        let lists = self.by_type.get(topic_type).into_iter().chain(prefixes).chain([&self.custom]);
        let mut rules: Vec<_> =
            lists.flatten().map(|(&place, found)| (place, found.rule.clone())).collect();
        rules.sort_by_key(|&(place, _)| place);
        rules
    }

    pub(crate) fn get(&self, id: &str) -> Option<Subscription> {
        self.by_id.get(id).map(|(_, subscription)| subscription.clone())
    }

    pub(crate) fn all(&self) -> Vec<Subscription> {
        let ordered: Ordered = self.by_id.values().cloned().collect();
        ordered.into_values().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }
}
