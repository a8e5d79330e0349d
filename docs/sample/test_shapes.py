import unittest

from shapes import rectangle_area, rectangle_perimeter


class RectangleTest(unittest.TestCase):
    def test_area(self):
        self.assertEqual(rectangle_area(3, 4), 12)

    def test_perimeter(self):
        self.assertEqual(rectangle_perimeter(3, 4), 14)
