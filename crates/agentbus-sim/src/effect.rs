//! What an agent does to the world. It is held back until all have had their turns, and then done
//! in the order of their ids, so that the order in which they happened to run does not matter.

use crate::chat::Chat;
use crate::economy::Order;
use crate::environment::Action;
use crate::replay::Record;
use crate::space::Position;
use crate::town::Departure;

pub(crate) enum Effect {
    Chat(Box<Chat>),
    Move(Position),
    Travel(Departure),
    Order(Order),
    Action(Box<Action>),
    Record(Box<Record>),
}
