//! A component that knows nothing of mitten.

#![allow(unsafe_code, reason = "the generated exports")]

wit_bindgen::generate!({
    inline: "
        package test:plain;
        interface shapes {
            record size { width: u32, height: u32, label-text: option<string> }
            variant shape { rectangle(size), square(u32), point }
            enum unit { metres, square-feet }
            areas: func(shapes: list<shape>, unit: option<unit>) -> result<list<tuple<u32, unit>>, string>;
            resource pen;
            draw: func(pen: borrow<pen>);
            echo: func(shape: shape) -> shape;
        }
        world plain {
            export shapes;
            export load: func(path: string) -> result<string, string>;
        }",
});

use exports::test::plain::shapes::{self, Shape, Unit};

struct Plain;

impl Guest for Plain {
    fn load(path: String) -> Result<String, String> {
        std::fs::read_to_string(path).map_err(|error| format!("unread: {error}"))
    }
}

impl shapes::GuestPen for Plain {}

impl shapes::Guest for Plain {
    type Pen = Self;

    fn draw(_: shapes::PenBorrow<'_>) {}

    fn areas(shapes: Vec<Shape>, unit: Option<Unit>) -> Result<Vec<(u32, Unit)>, String> {
        let area = |shape: &Shape| match shape {
            Shape::Rectangle(size) => Ok(size.width * size.height),
            Shape::Square(side) => Ok(side * side),
            Shape::Point => Err("a point has no area".to_owned()),
        };
        shapes.iter().map(|shape| Ok((area(shape)?, unit.unwrap_or(Unit::Metres)))).collect()
    }

    fn echo(shape: Shape) -> Shape {
        shape
    }
}

#[cfg(target_family = "wasm")]
export!(Plain);
