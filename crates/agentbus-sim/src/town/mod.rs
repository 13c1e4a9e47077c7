//! Places, roads with traffic, and blocks for a day among them.
//!
//! Give the [`World`](crate::World::town) a [`TownMap`]. An agent starts at the place that its
//! profile names as `home`, and leaves it with [`Toolbox::travel_to`](crate::Toolbox::travel_to).
//! [`Townsperson`] is a whole agent made of the four blocks, each of which follows a rule or asks
//! the model.
//!
//! | Block | By rule | By model |
//! |---|---|---|
//! | `Needs` | Hunger, tiredness and loneliness rise with time, and fall with the activity that meets them | Asks for their levels once an hour |
//! | `DayPlan` | A day of work or errands, with meals and some evenings out; or a function of yours | Asks for a plan each day |
//! | `Travel` | Goes to one of the five nearest places of a kind, the nearer the likelier | Asks which |
//! | `Meet` | Greets someone at the same place | Asks what to say |
//!
//! A traveller takes the route that is quickest when it leaves, given the queues at that time. A road
//! takes its length divided by its speed, and lets out at most its capacity, so other travellers wait.
//! Trips are timed to the millisecond, whatever the tick. A queue takes no room, and so never blocks
//! the road behind it.
//!
//! ```
//! use agentbus::Runtime;
//! use agentbus_sim::town::{Road, TownMap, Townsperson};
//! use agentbus_sim::{Position, Profile, Result, Simulation, World, json};
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let mut map = TownMap::new();
//! let west = map.junction(Position::new(0.0, 0.0)?)?;
//! let east = map.junction(Position::new(5000.0, 0.0)?)?;
//! map.road(west, east, Road::new(30.0, 600.0)?)?;
//! map.place("Cottage", "home", west)?;
//! map.place("Mill", "work", east)?;
//!
//! let miller = Profile::with_fields(1, json!({"home": "Cottage", "work": "Mill"}))?;
//! let mut day = Simulation::builder(Runtime::multi_threaded(), World::new().tick(900).town(map))
//!     .agents("citizen", Townsperson::by_rule(), [miller])
//!     .start()
//!     .await?;
//! day.run(12).await?;
//! assert_eq!(day.environment().town()?.place_of(1).map(|place| place.name()), Some("Mill"));
//! # Ok(()) }
//! ```

mod handle;
mod map;
mod meet;
mod needs;
mod plan;
mod townsperson;
mod traffic;
mod travel;

pub use handle::{RoadLoad, Town};
pub use map::{Junction, Place, Road, TownMap};
pub use meet::Meet;
pub use needs::{Need, NeedLevels, Needs};
pub use plan::{DayPlan, Plan, PlanItem};
pub use townsperson::Townsperson;
pub(crate) use traffic::{Departure, SavedRoads, TrafficReport, Traveller};
pub use travel::Travel;
