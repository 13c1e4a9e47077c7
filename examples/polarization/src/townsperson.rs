//! A citizen who talks with friends, and may change its mind.

use agentbus_llm::ChatRequest;
use agentbus_sim::{
    Attribute, Chat, Error, Profile, Random, Result, SimAgent, Turn, ValueType, Values, json,
};
use serde::{Deserialize, Serialize};

/// The attitude of one who does not care. Attitudes run from 0, against, to 10, in favour.
pub(crate) const NEUTRAL: f64 = 5.0;

/// Made-up people. Each is friends with two on either side in a ring, and with one anywhere.
pub(crate) fn sample(count: u64, seed: u64) -> Result<Vec<Profile>> {
    let mut random = Random::new(seed);
    let mut friends = vec![std::collections::BTreeSet::new(); count as usize];
    for id in 0..count {
        for other in [(id + 1) % count, (id + 2) % count, random.below(count)] {
            if other != id {
                friends[id as usize].insert(other);
                friends[other as usize].insert(id);
            }
        }
    }
    let person = |(id, friends)| {
        let fields = json!({
            "name": format!("Sample {id}"),
            "background_story": "I live in a town that plans to close its centre to cars.",
            "attitude": (20 + random.below(61)) as f64 / 10.0,
            "friends": friends,
        });
        Profile::with_fields(id, fields)
    };
    (0..).zip(friends).map(person).collect()
}

/// Whose views reach a citizen. An intervention sets it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Exposure {
    #[default]
    Everyone,
    OwnSide,
    OtherSide,
}

#[derive(Serialize, Deserialize)]
struct View {
    attitude: f64,
    says: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Reaction {
    #[schemars(range(min = 0, max = 10))]
    attitude: f64,
    #[schemars(length(max = 200))]
    opinion: String,
}

pub(crate) struct Townsperson;

impl SimAgent for Townsperson {
    type State = Exposure;

    fn attributes(&self) -> Vec<Attribute> {
        vec![
            Attribute::new("attitude", ValueType::Number, NEUTRAL)
                .embedded_as("My support for the plan, from 0 to 10, is {value}"),
            Attribute::new("opinion", ValueType::Text, "I have only just heard of it.").embedded(),
            Attribute::new("friends", ValueType::List, json!([])),
        ]
    }

    /// Tells one friend what it thinks.
    async fn forward(&self, _: &mut Exposure, turn: &mut Turn<'_>) -> Result<()> {
        let status = turn.status();
        let view = View { attitude: status.require("attitude")?, says: status.require("opinion")? };
        let friends: Vec<u64> = status.require("friends")?;
        let friend = turn.random().pick(&friends).copied();
        turn.toolbox().record("attitude", json!({"attitude": view.attitude}))?;
        turn.toolbox().send_chat(friend, "view", &serde_json::to_string(&view)?)
    }

    async fn do_chat(
        &self,
        exposure: &mut Exposure,
        chat: &Chat,
        turn: &mut Turn<'_>,
    ) -> Result<String> {
        let view: View = serde_json::from_str(chat.content())?;
        let agrees =
            (view.attitude >= NEUTRAL) == (turn.status().require::<f64>("attitude")? >= NEUTRAL);
        if matches!((*exposure, agrees), (Exposure::OwnSide, false) | (Exposure::OtherSide, true)) {
            return Ok("(not shown)".to_owned());
        }
        let prompt = "${profile.background_story}\n\
                      My support for the plan, from 0 to 10, is ${status.attitude}\n\
                      My friend's support is ${context.attitude}\n\
                      My friend says: ${context.says}";
        let request = ChatRequest::new()
            .system(
                "React as this person would. Answer with only JSON: their new support as \
                 \"attitude\", and their \"opinion\" in one sentence.",
            )
            .user(turn.memory().render(prompt, &Values::of(&view)?));
        let Reaction { attitude, opinion } = turn.structured(&request).await?;
        turn.status_mut().set("attitude", attitude)?;
        turn.status_mut().set("opinion", &opinion)?;
        turn.remember("chat", format!("A friend said of the plan: {}", view.says))?;
        Ok(opinion)
    }

    async fn react_to_intervention(
        &self,
        exposure: &mut Exposure,
        text: &str,
        _: &mut Turn<'_>,
    ) -> Result<()> {
        *exposure = serde_json::from_value(text.into()).map_err(Error::other)?;
        Ok(())
    }
}
