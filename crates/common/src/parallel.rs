//! A parallel map that keeps the order of a stream.

use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};
use std::thread::Scope;

/// Passes each item of `input` to one of `workers`, each of which runs on its own thread, and yields the results in the
/// order of the items.
///
/// `input` advances on those threads, one at a time. At most `capacity` results wait for the caller. Dropping the
/// returned iterator stops the workers, and if one of them panics, the iterator ends and `scope` panics.
pub fn map_in_order<'scope, T, U: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    input: impl Iterator<Item = T> + Send + 'scope,
    workers: impl IntoIterator<Item = impl FnMut(T) -> U + Send + 'scope>,
    capacity: usize,
) -> impl Iterator<Item = U> {
    let (pending_sender, pending_results) = sync_channel(capacity);
    let source = Arc::new(Mutex::new((input, pending_sender)));
    for mut worker in workers {
        let source = source.clone();
        let take_item = move || {
            let (input, pending_sender) = &mut *source.lock().ok()?;
            let (item, (sender, result)) = (input.next()?, sync_channel(1));
            pending_sender.send(result).ok().map(|()| (item, sender))
        };
        scope.spawn(move || {
            while let Some((item, sender)) = take_item() {
                _ = sender.send(worker(item));
            }
        });
    }
    pending_results.into_iter().map_while(|result| result.recv().ok())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn results_keep_their_order_and_an_endless_input_stops_with_its_consumer() {
        let square_slowly = |item: u64| {
            std::thread::sleep(Duration::from_micros(item * 7919 % 300));
            item * item
        };
        let squares: Vec<_> =
            std::thread::scope(|scope| map_in_order(scope, 0.., [square_slowly; 4], 8).take(200).collect());
        assert_eq!(squares, Vec::from_iter((0..200).map(|item| item * item)));
    }

    #[test]
    #[should_panic(expected = "a scoped thread panicked")]
    fn a_panic_in_a_worker_reaches_the_caller() {
        let check_item = |item: u64| assert_ne!(item, 50);
        std::thread::scope(|scope| map_in_order(scope, 0.., [check_item; 3], 2).count());
    }
}
