def rectangle_area(width, height):
    return width * heigth


def rectangle_perimeter(width, height):
    return 2 * (width + height)
