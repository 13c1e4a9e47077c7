//! The methods that runtimes, scopes and contexts send with.

/// The three ways to send, for a type with an `origin` method.
macro_rules! sending {
    () => {
        /// Sends a request and gives its reply.
        ///
        /// Once the message is queued it will be handled. Dropping the future, a timeout or a
        /// cancelled token then discards only the reply.
        #[inline(always)]
        pub fn send<'a, M: $crate::Message>(
            &'a self,
            message: M,
            to: impl $crate::Recipient<'a, M>,
        ) -> $crate::Request<'a, M> {
            $crate::Request::new(
                self.origin(),
                message,
                to.into_target(super::address::Lookup(self.origin().router())),
            )
        }

        /// Queues a message for one agent, without waiting for it to be handled.
        ///
        /// The message is queued at the first poll, unless it has to wait for capacity. If the future
        /// is dropped during that wait, nothing has been sent.
        #[inline(always)]
        pub fn tell<'a, M: $crate::Message>(
            &'a self,
            message: M,
            to: impl $crate::Recipient<'a, M>,
        ) -> $crate::Tell<'a, M> {
            $crate::Tell::new(
                self.origin(),
                message,
                to.into_target(super::address::Lookup(self.origin().router())),
            )
        }

        /// Queues a copy of a message for each of the topic's subscribers, except its sender.
        ///
        /// The copies are queued at the first poll, unless they have to wait for capacity. If the
        /// future is dropped during that wait, nothing has been sent.
        #[inline(always)]
        pub fn publish<M: $crate::Message + Clone>(
            &self,
            message: M,
            topic: impl $crate::IntoTopic,
        ) -> $crate::Publish<'_, M> {
            $crate::Publish::new(self.origin(), message, topic.into_topic())
        }

        /// Has a timer send no more. A message that is already on its way is still handled, and a
        /// timer that has ended is no error. Dropping the future after its first poll does not undo
        /// it.
        pub async fn cancel_timer(&self, timer: $crate::TimerId) -> $crate::Result<()> {
            let cancel = |caller: &$crate::context::Caller| {
                $crate::context::one_way::cancel_timer(caller, timer)
            };
            let cancelled = self.origin().call(cancel).map(|commit| ((), commit));
            super::one_way::once_stored(self.origin(), cancelled).await
        }
    };
}
pub(super) use sending;

/// The forms that do not wait for capacity, for a type that has [`sending`].
macro_rules! try_sending {
    () => {
        /// As [`send`](Self::send), but a full mailbox fails it with
        /// [`Overloaded`](crate::ErrorKind::Overloaded).
        pub fn try_send<'a, M: $crate::Message>(
            &'a self,
            message: M,
            to: impl $crate::Recipient<'a, M>,
        ) -> $crate::Request<'a, M> {
            self.send(message, to).without_waiting()
        }

        /// As [`tell`](Self::tell), but a full mailbox fails it with
        /// [`Overloaded`](crate::ErrorKind::Overloaded).
        pub fn try_tell<'a, M: $crate::Message>(
            &'a self,
            message: M,
            to: impl $crate::Recipient<'a, M>,
        ) -> $crate::Tell<'a, M> {
            self.tell(message, to).without_waiting()
        }

        /// As [`publish`](Self::publish), but if any subscriber's mailbox is full it fails with
        /// [`Overloaded`](crate::ErrorKind::Overloaded), and none gets the message.
        pub fn try_publish<M: $crate::Message + Clone>(
            &self,
            message: M,
            topic: impl $crate::IntoTopic,
        ) -> $crate::Publish<'_, M> {
            self.publish(message, topic).without_waiting()
        }
    };
}
pub(super) use try_sending;
