//! Places, trips, and the blocks for a day in a town.

use agentbus::Runtime;
use agentbus_llm::{OutputFormat, Scripted};
use agentbus_sim::town::{DayPlan, Need, Needs, PlanItem, Road, TownMap, Townsperson};
use agentbus_sim::{
    Block, Checkpoint, ErrorKind, OutputDir, Position, Random, SimAgent, Simulation,
    SimulationBuilder, Turn, Values, World, json,
};
use serde_json::Value;

use crate::support::{
    alone, assert_fails, builder, doing, idle, profile, rows, run, scripted, state, values,
};
use crate::town::files;

/// A road of 1 km from the flats to the mill takes 100 s, and lets out so many an hour. With a
/// `bypass`, a wide one takes 250 s by way of two parks.
fn map(capacity: f64, bypass: bool) -> TownMap {
    let mut map = TownMap::new();
    let [west, east, north] = [[0.0, 0.0], [1000.0, 0.0], [0.0, 750.0]]
        .map(|at| map.junction(Position::try_from(at).unwrap()).unwrap());
    map.road(west, east, Road::new(36.0, capacity).unwrap()).unwrap();
    map.place("Flats", "home", west).and_then(|()| map.place("Mill", "work", east)).unwrap();
    if bypass {
        for end in [west, east] {
            map.road(north, end, Road::new(28.8, 1e6).unwrap()).unwrap();
        }
        map.place("Green", "leisure", north)
            .and_then(|()| map.place("Pond", "leisure", east))
            .unwrap();
    }
    map
}

fn workers(world: World, agent: impl SimAgent, count: u64) -> SimulationBuilder {
    let people = (1..=count).map(|id| profile(id, json!({"home": "Flats", "work": "Mill"})));
    builder(world).agents("citizen", agent, people)
}

fn commuter() -> impl SimAgent {
    doing(|_, turn| match turn.toolbox().environment().step() {
        0 => turn.toolbox().travel_to("Mill", 0),
        _ => Ok(()),
    })
}

async fn trips(tick: u64, map: TownMap) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let town = workers(World::new().tick(tick).town(map), commuter(), 5);
    run(
        &mut town.output(OutputDir::create(folder.path()).unwrap()).start().await.unwrap(),
        600 / tick,
    )
    .await;
    rows(folder.path(), "town_trip", &["agent_id", "seconds", "delay_seconds", "metres"])
}

#[tokio::test]
async fn trips_queue_on_a_full_road_or_go_around_it_whatever_the_tick() {
    let direct = |n: u64| json!([n + 1, 100.0 + 60.0 * n as f64, 60.0 * n as f64, 1000]);
    for tick in [10, 600] {
        assert_eq!(trips(tick, map(60.0, false)).await, (0..5).map(direct).collect::<Value>());
        let around = [json!([4, 250.0, 0.0, 2000]), json!([5, 250.004, 0.004, 2000])];
        assert_eq!(
            trips(tick, map(60.0, true)).await,
            (0..3).map(direct).chain(around).collect::<Value>()
        );
    }
}

#[tokio::test]
async fn a_traveller_is_on_the_road_until_it_arrives() {
    let mut simulation =
        workers(World::new().tick(25).town(map(60.0, false)), commuter(), 1).start().await.unwrap();
    let seen = |simulation: &Simulation| {
        let (environment, town) =
            (simulation.environment(), simulation.environment().town().unwrap());
        let present =
            town.places().iter().map(|place| town.visitors(place).len()).collect::<Vec<_>>();
        (environment.location(1).unwrap().x(), present, town.destination_of(1).is_some())
    };
    assert_eq!(seen(&simulation), (0.0, vec![1, 0], false));
    run(&mut simulation, 1).await;
    assert_eq!(seen(&simulation), (250.0, vec![0, 0], true));
    run(&mut simulation, 4).await;
    assert_eq!(seen(&simulation), (1000.0, vec![0, 1], false));
    let loads = simulation.environment().town().unwrap().roads();
    assert_eq!(loads.iter().map(|road| road.trips).collect::<Vec<_>>(), [1, 0]);
}

#[tokio::test]
async fn a_wrong_map_place_or_trip_is_refused_with_its_cause() {
    let mut cut_off = map(60.0, false);
    let island = cut_off.junction(Position::default()).unwrap();
    assert_fails(cut_off.place("Mill", "work", island), ErrorKind::Invalid, "two places");
    cut_off.place("Island", "leisure", island).unwrap();
    let started = workers(World::new().town(cut_off), idle(), 1).start().await;
    assert_fails(started, ErrorKind::Invalid, "no roads lead from `Flats` to `Island`");
    assert_fails(Road::new(f64::NAN, 1.0), ErrorKind::Invalid, "not NaN");

    let world = || World::new().tick(10).town(map(60.0, false));
    let lost = builder(world()).agents("citizen", idle(), [profile(1, json!({"home": "Flat"}))]);
    assert_fails(
        lost.start().await,
        ErrorKind::Invalid,
        "field `home`: the town has no place `Flat`",
    );
    let restless = doing(|_, turn| turn.toolbox().travel_to("Mill", 0));
    let mut simulation = workers(world(), restless.clone(), 1).start().await.unwrap();
    assert!(simulation.run(2).await.unwrap().failures[0].to_string().contains("still on its way"));
    let checkpoint = simulation.checkpoint().await.unwrap();
    let rebuilt =
        workers(World::new().town(map(60.0, true)), restless, 1).resume(&checkpoint).await;
    assert_fails(rebuilt, ErrorKind::Invalid, "other roads or places");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_day_that_stops_in_the_rush_hour_ends_as_an_uninterrupted_one() {
    let day = |runtime, output| {
        let world = World::new().tick(1800).start_time("2030-05-06T06:00:00".parse().unwrap());
        let people = (1..=40).map(|id| profile(id, json!({"home": "Flats", "work": "Mill"})));
        let town = Simulation::builder(runtime, world.town(map(10.0, false)));
        town.agents("citizen", Townsperson::by_rule(), people).output(output).checkpoint_every(4)
    };
    let [straight, stopped] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    for (folder, steps) in [(&straight, 40), (&stopped, 6)] {
        let output = OutputDir::create(folder.path()).unwrap();
        run(&mut day(Runtime::single_threaded(), output).start().await.unwrap(), steps).await;
    }
    let checkpoint = Checkpoint::load(stopped.path().join("checkpoint.jsonl")).unwrap();
    let output = OutputDir::reopen(stopped.path()).unwrap();
    let mut resumed = day(Runtime::multi_threaded(), output).resume(&checkpoint).await.unwrap();
    assert!(rows(stopped.path(), "town_traffic", &["travelling"])[3][0].as_u64() > Some(5));
    run(&mut resumed, 36).await;
    assert_eq!(files(stopped.path()), files(straight.path()));

    assert_eq!(rows(straight.path(), "town_trip", &["to"]).as_array().unwrap().len(), 80);
    assert_eq!(state(&resumed, 1).await["activity"], "sleep");
    let chats = rows(straight.path(), "core_chat", &["from", "agent_id"]);
    let chats = chats.as_array().unwrap();
    assert!(chats.len() > 40 && chats.iter().all(|chat| chat[0] != chat[1]));
}

#[tokio::test]
async fn a_need_presses_from_a_high_level_until_it_is_met() {
    let (toolbox, mut memory) = alone(World::new().tick(900));
    let mut turn = Turn::new(&toolbox, &mut memory);
    let mut pressing = Vec::new();
    for activity in ["work"; 23].into_iter().chain(["eat"; 2]) {
        let levels = Needs::by_rule().call(&values(json!({"activity": activity})), &mut turn).await;
        pressing.push(levels.unwrap().pressing);
    }
    assert_eq!(pressing[21..], [None, Some(Need::Food), Some(Need::Food), None]);
}

#[tokio::test]
async fn a_plan_is_made_once_a_day_and_followed_in_the_order_of_its_times() {
    let plan = DayPlan::with_rule(|turn| {
        turn.remember("plan", "Planned")?;
        Ok(vec![PlanItem::new(17.0, "rest", "home"), PlanItem::new(9.0, "work", "work")])
    });
    let (toolbox, mut memory) = alone(World::new().tick(8 * 3600));
    let mut followed = Vec::new();
    for _ in 0..4 {
        followed.push(
            plan.call(&Values::new(), &mut Turn::new(&toolbox, &mut memory))
                .await
                .unwrap()
                .activity,
        );
        toolbox.finish_step().await.unwrap();
    }
    assert_eq!(followed, ["work", "rest", "sleep", "work"]);
    assert_eq!(memory.stream().entries().len(), 2);
}

#[tokio::test]
async fn each_block_can_ask_the_model() {
    let script = Scripted::from_fn(|request| {
        let prompt = request.messages[1].text();
        let reply = match &request.format {
            OutputFormat::Text => return Ok("Fine weather.".into()),
            _ if prompt.contains("Plan your day") => {
                json!({"plan": [{"hour": 8.25, "activity": "socialize", "place": "leisure"}]})
            }
            _ if prompt.contains("- Green, 750 m away\n- Pond, 1000 m away") => {
                json!({"place": "Pond"})
            }
            _ => json!({"hunger": 0.1, "tiredness": 0.2, "loneliness": 0.3}),
        };
        Ok(reply.to_string().into())
    });
    let folder = tempfile::tempdir().unwrap();
    let town =
        workers(scripted(&script).tick(1800).town(map(3600.0, true)), Townsperson::by_model(), 2);
    let mut simulation =
        town.output(OutputDir::create(folder.path()).unwrap()).start().await.unwrap();
    // Each asks for its needs twice, for a plan and a place once, and twice what to say.
    assert_eq!(run(&mut simulation, 3).await.model_calls, 12);
    let trips = rows(folder.path(), "town_trip", &["to", "departure"]);
    assert_eq!(trips, json!([["Pond", 29700.0], ["Pond", 29700.0]]));
    let chats = rows(folder.path(), "core_chat", &["from", "agent_id", "content"]);
    assert_eq!(chats, json!([[2, 1, "Fine weather."], [1, 2, "Fine weather."]]));
}

#[tokio::test]
async fn neighbours_are_those_that_a_search_of_everyone_finds() {
    let mut random = Random::new(3);
    // Scattered, on one line, and in a crowd with a few far away.
    for (width, height, far) in [(60, 60, 0.0), (400, 1, 0.0), (3, 3, 1e9)] {
        let mut draw =
            |side| random.below(side) as f64 + if random.chance(0.02) { far } else { 0.0 };
        let points: Vec<_> =
            (0..300).map(|_| Position::new(draw(width), draw(height)).unwrap()).collect();
        let people =
            (0..).zip(&points).map(|(id, at)| profile(id, json!({"x": at.x(), "y": at.y()})));
        let simulation =
            builder(World::new()).agents("citizen", idle(), people).start().await.unwrap();
        for (id, radius) in (0..300).zip([5.0, 0.0, 1.0, 30.0, f64::INFINITY].into_iter().cycle()) {
            let is_near =
                |&it: &u64| it != id && points[it as usize].distance(points[id as usize]) <= radius;
            let expected: Vec<_> = (0..300).filter(is_near).collect();
            assert_eq!(simulation.environment().nearby_agents(id, radius), expected);
        }
    }
}
