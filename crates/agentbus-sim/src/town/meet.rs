//! The block that talks to someone at the same place.

use crate::block::Block;
use crate::error::Result;
use crate::respond::in_character;
use crate::turn::Turn;
use crate::values::Values;

/// May speak to one of the others at the agent's place, and gives that one's id. The words arrive as
/// chat of the type `meeting`, and the speaker remembers them.
///
/// If the `activity` in its context is `socialize`, an agent speaks twice an hour on average.
/// Asleep it never does, and otherwise once in five hours.
#[derive(Clone, Copy, Debug)]
pub struct Meet {
    asks_model: bool,
}

impl Meet {
    /// Says a greeting.
    pub fn by_rule() -> Self {
        Self { asks_model: false }
    }

    /// Asks the default model what to say.
    pub fn by_model() -> Self {
        Self { asks_model: true }
    }
}

impl Block for Meet {
    type Context = ();
    type Output = Option<u64>;

    fn name(&self) -> &str {
        "meet"
    }

    fn description(&self) -> &str {
        "Talks to someone who is here"
    }

    async fn forward(
        &self,
        (): &mut (),
        context: &Values,
        turn: &mut Turn<'_>,
    ) -> Result<Option<u64>> {
        let per_hour = match context.get("activity").and_then(|it| it.as_str()) {
            Some("sleep") => 0.0,
            Some("socialize") => 2.0,
            _ => 0.2,
        };
        let (town, id) = (turn.toolbox().environment().town()?, turn.id());
        let chance = per_hour * turn.tick() as f64 / 3600.0;
        let Some(place) = town.place_of(id).filter(|_| turn.random().chance(chance)) else {
            return Ok(None);
        };
        let present = town.visitors(place);
        // The agent is among them, so those from its place on are one further.
        let at = turn.random().below(present.len().saturating_sub(1) as u64) as usize;
        let other = present.get(at + usize::from(present.get(at).is_some_and(|&it| it >= id)));
        let Some(&other) = other else { return Ok(None) };
        let words = if self.asks_model {
            Box::pin(ask(other, place.name(), turn)).await?
        } else {
            format!("Good day from {} at {}.", turn.name(), place.name())
        };
        turn.toolbox().send_chat([other], "meeting", &words)?;
        turn.remember("meeting", format!("I said to agent {other}: {words}"))?;
        Ok(Some(other))
    }
}

async fn ask(other: u64, place: &str, turn: &mut Turn<'_>) -> Result<String> {
    let request = in_character(&format!("agent {other} {place}"), turn).await?.user(format!(
        "It is {}, and you meet agent {other} at {place}. Answer with only what you say to them.",
        turn.time().clock()
    ));
    Ok(turn.complete(&request).await?.text().trim().to_owned())
}
