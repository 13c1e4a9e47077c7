//! The block that chooses a place, and goes there.

use agentbus_llm::OutputFormat;
use serde_json::{Value, json};

use super::map::Place;
use crate::block::Block;
use crate::error::{Error, Result};
use crate::respond::in_character;
use crate::space::Position;
use crate::survey::object;
use crate::turn::Turn;
use crate::values::{Values, plain};

const CANDIDATES: usize = 5;

/// Takes an agent to the `destination` in its context, and gives whether it is there already.
///
/// That is a key of its status such as `home`, the name of a place, or a kind of place, of which it
/// chooses one of the five nearest. It leaves at `start`, in seconds since midnight, or at once if
/// that has passed. An agent that is on its way goes on.
#[derive(Clone, Copy, Debug)]
pub struct Travel {
    asks_model: bool,
}

impl Travel {
    /// Chooses at random, and a place that is twice as far a quarter as often.
    pub fn by_rule() -> Self {
        Self { asks_model: false }
    }

    /// Asks the default model when there is a choice.
    pub fn by_model() -> Self {
        Self { asks_model: true }
    }
}

impl Block for Travel {
    type Context = ();
    type Output = bool;

    fn name(&self) -> &str {
        "travel"
    }

    fn description(&self) -> &str {
        "Goes to a place"
    }

    async fn forward(&self, (): &mut (), context: &Values, turn: &mut Turn<'_>) -> Result<bool> {
        let (toolbox, town) = (turn.toolbox(), turn.toolbox().environment().town()?);
        let wanted = context.get("destination").map(plain);
        let wanted = wanted.ok_or_else(|| Error::not_found("the context has no `destination`"))?;
        if town.destination_of(turn.id()).is_some() {
            return Ok(false);
        }
        let (here, position) = (town.place_of(turn.id()), toolbox.location().unwrap_or_default());
        let own = turn.status().get(&wanted).and_then(|name| town.place(&plain(name)));
        let known = own.or_else(|| town.place(&wanted)).or(here.filter(|it| it.kind() == wanted));
        let near = || town.nearest(&wanted, position).take(CANDIDATES).collect::<Vec<_>>();
        let place = match &known.map_or_else(near, |place| vec![place])[..] {
            [] => {
                return Err(Error::not_found(format!(
                    "`{wanted}` is no place, and no kind of place"
                )));
            }
            [only] => only,
            near if self.asks_model => Box::pin(ask(near, position, turn)).await?,
            near => by_rule(near, position, turn),
        };
        if here == Some(place) {
            return Ok(true);
        }
        let start = context.get_as::<u64>("start")?.unwrap_or(0);
        toolbox
            .travel_to(place.name(), start.saturating_sub(turn.time().second_of_day().into()))?;
        Ok(false)
    }
}

fn by_rule<'a>(places: &[&'a Place], from: Position, turn: &mut Turn<'_>) -> &'a Place {
    // Within a short walk, all are alike.
    let weight = |place: &&Place| from.distance(place.position()).max(200.0).powi(-2);
    let mut left = turn.random().unit() * places.iter().map(weight).sum::<f64>();
    let chosen = places.iter().find(|place| {
        left -= weight(place);
        left < 0.0
    });
    chosen.unwrap_or(&places[0])
}

async fn ask<'a>(places: &[&'a Place], from: Position, turn: &mut Turn<'_>) -> Result<&'a Place> {
    let names: Vec<_> = places.iter().map(|place| place.name()).collect();
    let line =
        |it: &&Place| format!("- {}, {:.0} m away\n", it.name(), from.distance(it.position()));
    let choice = json!({"type": "string", "enum": names});
    let schema = object([("place".to_owned(), choice)].into_iter().collect());
    let request = in_character(&names.join(" "), turn).await?.user(format!(
        "It is {}. Choose where to go:\n{}Answer with only JSON that follows this schema: {schema}",
        turn.time().clock(),
        places.iter().map(line).collect::<String>(),
    ));
    let answer: Value = turn.structured(&request.format(OutputFormat::JsonSchema(schema))).await?;
    let chosen = places.iter().find(|place| answer["place"] == place.name());
    chosen.copied().ok_or_else(|| Error::invalid("the model chose no place that was offered"))
}
