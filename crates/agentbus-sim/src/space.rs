//! Where agents are, and who is near whom.

use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::neighbours::Neighbours;
use crate::profile::Profile;
use crate::roster::Roster;

const FARTHEST: f64 = 1e12;

/// A point on a plane, in metres.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "[f64; 2]", into = "[f64; 2]")]
pub struct Position([f64; 2]);

impl Position {
    /// It fails unless both numbers are between −10¹² and 10¹².
    pub fn new(x: f64, y: f64) -> Result<Self> {
        match x.abs() <= FARTHEST && y.abs() <= FARTHEST {
            true => Ok(Self([x, y])),
            false => Err(Error::invalid(format!("({x}, {y}) is not within ±10^12 metres"))),
        }
    }

    /// The first coordinate.
    pub fn x(self) -> f64 {
        self.0[0]
    }

    /// The second coordinate.
    pub fn y(self) -> f64 {
        self.0[1]
    }

    /// The metres to another point, in a straight line.
    pub fn distance(self, other: Self) -> f64 {
        // Unlike `hypot`, this rounds alike on every system.
        ((self.x() - other.x()).powi(2) + (self.y() - other.y()).powi(2)).sqrt()
    }

    /// Where the profile's `x` and `y` put an agent, if it has them.
    pub(crate) fn of(profile: &Profile) -> Result<Option<Self>> {
        match (profile.number("x")?, profile.number("y")?) {
            (Some(x), Some(y)) => Self::new(x, y).map(Some).map_err(|it| profile.fault("x", it)),
            (None, None) => Ok(None),
            (None, _) => Err(profile.fault("x", "there is a `y`, so there must be an `x`")),
            (_, None) => Err(profile.fault("y", "there is an `x`, so there must be a `y`")),
        }
    }
}

impl TryFrom<[f64; 2]> for Position {
    type Error = Error;

    fn try_from([x, y]: [f64; 2]) -> Result<Self> {
        Self::new(x, y)
    }
}

impl From<Position> for [f64; 2] {
    fn from(position: Position) -> Self {
        position.0
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({:.0}, {:.0})", self.x(), self.y())
    }
}

/// Every position. Moves come in batches between which there are only searches, so the index is
/// built whole at the first search after a batch, and never if nobody searches.
#[derive(Debug, Default)]
pub(crate) struct Space {
    roster: Roster,
    /// In the order of the roster.
    positions: Vec<Option<Position>>,
    index: OnceLock<Neighbours>,
}

impl Space {
    /// Nobody has a position yet.
    pub(crate) fn new(roster: Roster) -> Self {
        Self { positions: vec![None; roster.ids().len()], roster, index: OnceLock::new() }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (u64, Position)> {
        self.roster.ids().iter().zip(&self.positions).filter_map(|(&id, at)| Some((id, (*at)?)))
    }

    pub(crate) fn position(&self, agent: u64) -> Option<Position> {
        self.positions[self.roster.place(agent)?]
    }

    pub(crate) fn place(&mut self, agent: u64, position: Position) {
        if let Some(at) = self.roster.place(agent)
            && self.positions[at].replace(position) != Some(position)
        {
            self.index.take();
        }
    }

    /// The agents within `radius` of `agent`, by id.
    pub(crate) fn near(&self, agent: u64, radius: f64) -> Vec<u64> {
        let Some(centre) = self.position(agent).filter(|_| radius >= 0.0) else {
            return Vec::new();
        };
        let points = || self.all().map(|(id, at)| (at.0, id)).collect();
        self.index.get_or_init(|| Neighbours::new(points())).of(
            agent,
            centre.0,
            radius,
            &self.roster,
        )
    }
}
