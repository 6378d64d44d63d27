//! Receivers, traits and `macro_rules!`.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cycles_runtime::{Error, cycles};

use super::{charging, sendable};

struct Model {
    name: String,
    rate: u64,
}

fn model() -> Model {
    Model { name: "m".into(), rate: 3 }
}

impl Model {
    const TTL: Duration = Duration::from_secs(5);

    #[cycles(estimate = self.rate, action_name = self.name, ttl = Self::TTL)]
    async fn by_reference(&self) -> Result<&str, Error> {
        Ok(&self.name)
    }

    #[cycles(estimate = self.rate, actual = |()| self.rate)]
    async fn by_mutable_reference(&mut self) -> Result<(), Error> {
        self.rate += 1;
        Ok(())
    }

    #[cycles(estimate = self.rate, action_name = self.name)]
    async fn by_value(mut self) -> Result<Self, Error> {
        self.rate += 1;
        Ok(self)
    }

    #[cycles(estimate = self.rate)]
    async fn boxed(self: Box<Self>) -> Result<Box<Self>, Error> {
        Ok(self)
    }

    #[cycles(estimate = self.rate)]
    async fn shared(self: Arc<Self>) -> Result<u64, Error> {
        Ok(self.rate)
    }

    #[cycles(estimate = self.rate)]
    async fn local(self: Rc<Self>) -> Result<u64, Error> {
        Ok(self.rate)
    }

    #[cycles(estimate = self.rate)]
    async fn pinned(self: Pin<&mut Self>) -> Result<u64, Error> {
        Ok(self.rate)
    }

    #[cycles(estimate = 1)]
    async fn associated() -> Result<Self, Error> {
        Ok(model())
    }
}

#[tokio::test]
async fn every_kind_of_receiver() {
    charging(&[1, 3, 4, 4, 5, 5, 3, 3], async {
        let mut it = Model::associated().await?;
        assert_eq!(sendable(it.by_reference()).await?, "m");
        sendable(it.by_mutable_reference()).await?;
        let it = Box::new(it.by_value().await?).boxed().await?;
        assert_eq!(Arc::<Model>::from(it).shared().await?, 5);
        Rc::new(model()).local().await?;
        Pin::new(&mut model()).pinned().await
    })
    .await
    .unwrap();
}

trait Native {
    fn rate(&self) -> u64;
    async fn required(&self, n: u64) -> Result<u64, Error>;

    #[cycles(estimate = self.rate() * 10)]
    async fn provided(&self) -> Result<u64, Error> {
        self.required(2).await
    }
}

impl Native for Model {
    fn rate(&self) -> u64 {
        self.rate
    }

    #[cycles(estimate = self.rate * n)]
    async fn required(&self, n: u64) -> Result<u64, Error> {
        Ok(n)
    }
}

#[tokio::test]
async fn native_trait_methods_and_default_methods() {
    assert_eq!(charging(&[6, 30], model().provided()).await.unwrap(), 2);
}

macro_rules! method {
    ($name:ident, $this:ident, $unit:literal, $extra:expr, $body:block) => {
        impl Model {
            #[cycles(estimate = $this.rate * $extra, unit = $unit)]
            async fn $name(&$this) -> Result<u64, Error> $body
        }
    };
    ($name:ident) => {
        impl Model {
            #[cycles(estimate = self.rate + n)]
            async fn $name(&self, n: u64) -> Result<u64, Error> {
                Ok(self.rate)
            }
        }
    };
}
method!(in_parts, self, "tokens", 1 + 1, { Ok(self.rate) });
method!(whole);

macro_rules! doubling {
    ($sum:expr) => {
        #[cycles(estimate = 1, actual = |pair| pair.0 * $sum)]
        async fn doubling() -> Result<(u8, u8), Error> {
            let outer = 2 * $sum;
            Ok((outer, 2 * $sum))
        }
    };
}
doubling!(1 + 1);

#[tokio::test]
async fn methods_made_by_macro_rules() {
    assert_eq!(charging(&[6], model().in_parts()).await.unwrap(), 3);
    assert_eq!(charging(&[8], model().whole(5)).await.unwrap(), 3);
    assert_eq!(charging(&[8], doubling()).await.unwrap(), (4, 4));
}
