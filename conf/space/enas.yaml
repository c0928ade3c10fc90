name: enas
