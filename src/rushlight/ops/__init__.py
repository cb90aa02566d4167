"""Operations by family, each with its shape rule and its gradient."""
